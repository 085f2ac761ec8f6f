// The table of docs/operators.md, which is written from the importer's table and the DLA's.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "base/files.h"
#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/operator_table.h"
#include "targets/dla/profiles/operators.h"

namespace pumice::onnx {
namespace {

std::string_view narrow_type_support(OperatorKind kind) {
  switch (kind) {
    case OperatorKind::Product: return "multiplies | multiplies";
    case OperatorKind::Move: return "yes | yes";
    case OperatorKind::Arithmetic:
    case OperatorKind::Conversion: return "storage | storage";
    case OperatorKind::Quantized: return "storage | yes";
    case OperatorKind::Exact:
    case OperatorKind::Control: break;
  }
  return "- | -";
}

std::string operator_table_text() {
  std::string text =
      "| Operator | Opsets | FP16 | INT8 | DLA | Shape inputs | Limits |\n"
      "|---|---|---|---|---|---|---|\n";
  for (const auto& [name, each] : all_operators()) {
    std::vector<std::string> inputs;
    for (const int index : each.shape_inputs) inputs.push_back(std::to_string(index));
    const bool is_standard = name.find(':') == std::string_view::npos;
    text += fmt::format(
        "| {} | {} | {} | {} | {} | {} |\n", name,
        is_standard ? fmt::format("{}-{}", each.since, kNewestOpset) : std::to_string(each.since),
        narrow_type_support(each.kind), dla::operator_support_text(name), join(inputs, ", "), each.limits);
  }
  return text;
}

TEST(OnnxImport, TheManualsTableOfOperatorsIsCurrent) {
  const Bytes page = read_file(PUMICE_SOURCE_DIR "/docs/operators.md", "page");
  const std::string_view prose = page.text().substr(0, page.text().find("| Operator |"));
  const std::string current = std::string(prose) + operator_table_text();
  if (page.text() == current) return;
  const std::string path = testing::TempDir() + "operators.md";
  write_file_atomically(path, current);
  FAIL() << "the code gives another table: copy " << path << " to docs/";
}

}  // namespace
}  // namespace pumice::onnx
