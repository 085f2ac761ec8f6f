#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "report/summary.h"
#include "report/table.h"
#include "report/verification.h"

namespace pumice::report {
namespace {

std::string error_text(double error) {
  return error == 0 ? "0" : std::isfinite(error) ? fmt::format("{:.1e}", error) : "inf";
}

std::string checked_layers_text(const Verification& verification) {
  std::vector<std::vector<std::string>> rows;
  for (const LayerCheck& check : verification.layers) {
    const bool has_figures =
        !check.is_shared && check.verdict != Verdict::NotChecked && check.verdict != Verdict::Tainted;
    rows.push_back({std::to_string(rows.size()), shortened(layer_label(check.layer), 44),
                    std::string(name_of(check.layer.device)), check.layer.precision,
                    has_figures ? error_text(check.own_error) : "",
                    has_figures ? error_text(check.total_error) : "",
                    check.is_shared ? "checked with " + shortened(check.tensor, 30)
                                    : std::string(name_of(check.verdict))});
  }
  return table_text({{"#", Align::Right},
                     {"ONNX nodes"},
                     {"device"},
                     {"type"},
                     {"own error", Align::Right},
                     {"total error", Align::Right},
                     {"verdict"}},
                    rows);
}

std::string checked_outputs_text(const Verification& verification) {
  std::vector<std::vector<std::string>> rows;
  for (const OutputCheck& output : verification.outputs)
    rows.push_back({shortened(output.name, 44), error_text(output.error), error_text(output.tolerance)});
  return table_text({{"output"}, {"error", Align::Right}, {"tolerance", Align::Right}}, rows);
}

}  // namespace

std::string verification_text(const Verification& verification) {
  std::string text = checked_layers_text(verification) + '\n' + checked_outputs_text(verification) + '\n';
  for (const std::string& note : verification.notes) text += paragraph("note: ", note);
  const std::size_t unchecked =
      std::count_if(verification.layers.begin(), verification.layers.end(), [](const LayerCheck& check) {
        return check.verdict == Verdict::NotChecked || check.verdict == Verdict::Tainted;
      });
  text +=
      fmt::format("{}: {} for {} in {}, against {} in FP32, on {} inputs{}\n",
                  verification.passed() ? "PASSED" : "FAILED", counted(verification.layers.size(), "layer"),
                  printable(verification.target), name_of(verification.precision),
                  verification.against == Device::Auto ? "the reference" : name_of(verification.against),
                  verification.is_seeded ? "seeded" : "the given",
                  unchecked > 0 ? fmt::format("; {} could not be judged", unchecked) : "");
  if (!verification.fault) return text;
  const Fault& fault = *verification.fault;
  text += paragraph(fmt::format("  [{}] ", fault.id), fault.why + '.');
  if (fault.layer >= 0)
    text += paragraph("  kernel: ", fmt::format("{} (layer {})",
                                                verification.layers[fault.layer].layer.kernel, fault.layer));
  return text + paragraph("  fix: ", fault.fix);
}

}  // namespace pumice::report
