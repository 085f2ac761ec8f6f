#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/input_tensors.h"
#include "cli/terminal.h"
#include "io/npy.h"
#include "report/classes.h"
#include "report/table.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice::cli {
namespace {

/// Before the build, which may be long.
void require_every_input(Model& model, const NamedTensors& given) {
  std::vector<std::string> missing;
  for (const io::InputSlot& input : model.inputs()) {
    if (given.contains(input.name) || model.options().values.contains(input.name)) continue;
    missing.push_back(
        fmt::format("{} ({} {})", in_quotes(input.name), io::slot_shape_text(input), name_of(input.type)));
  }
  if (!missing.empty())
    bad_input("input-missing", "no file was given for " + join(missing, ", "),
              "add --input NAME=FILE for each");
}

std::string output_path(const std::string& folder, std::size_t index) {
  return fmt::format("{}{}output_{}.npy", folder, folder.ends_with('/') ? "" : "/", index);
}

/// All of them or none.
void write_outputs(const std::string& folder, const std::vector<Tensor>& outputs) {
  const HeldInterrupts held;
  make_folders(folder);
  std::size_t written = 0;
  try {
    for (; written < outputs.size(); ++written) io::write_npy(output_path(folder, written), outputs[written]);
  } catch (const Error&) {
    while (written > 0) std::remove(output_path(folder, --written).c_str());
    throw;
  }
}

std::string values_preview(const Tensor& tensor) {
  constexpr std::int64_t kShown = 6;
  const Tensor start(tensor.type(), {std::min(tensor.count(), kShown)},
                     tensor.bytes().slice(0, std::min(tensor.count(), kShown) * size_of(tensor.type())));
  std::vector<std::string> parts;
  if (is_float(tensor.type())) {
    for (const float value : to_floats(start)) parts.push_back(fmt::format("{:.5g}", value));
  } else {
    for (const std::int64_t value : to_ints(start)) parts.push_back(std::to_string(value));
  }
  if (tensor.count() > kShown) parts.emplace_back("...");
  return '[' + join(parts, ", ") + ']';
}

std::string outputs_text(const Engine& engine, const std::vector<Tensor>& outputs,
                         const std::string& folder) {
  std::vector<std::vector<std::string>> rows;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    rows.push_back({engine.outputs()[i].name, std::string(name_of(outputs[i].type())),
                    shape_text(outputs[i].shape()),
                    folder.empty() ? values_preview(outputs[i]) : output_path(folder, i)});
  }
  return report::table_text({{}, {}, {}, {}}, rows);
}

}  // namespace

void RunCommand::run() const {
  Model model(build);
  const NamedTensors given = read_inputs(inputs, build.image, model.inputs());
  require_every_input(model, given);
  model.specialise(given);
  std::vector<std::string> classes;
  if (!labels.empty()) classes = report::parse_labels(read_file(labels, "labels file").text(), labels);

  const Engine engine = model.ready();
  const std::vector<Tensor> outputs =
      engine.create_context().run(order_inputs(engine.state().plan(), engine.build_options().values, given));
  const std::string text = labels.empty() || outputs.empty()
                               ? outputs_text(engine, outputs, output_dir)
                               : report::top_classes_text(outputs.front(), classes, top, inputs);
  if (!output_dir.empty()) write_outputs(output_dir, outputs);
  print_result(text);
}

}  // namespace pumice::cli
