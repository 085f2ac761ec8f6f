#include "base/files.h"
#include "cli/commands.h"
#include "cli/input_tensors.h"
#include "cli/terminal.h"
#include "report/comparison.h"

namespace pumice::cli {
namespace {

report::Explanation explain_model(const BuildFlags& flags, const ExplainCommand& command) {
  Model model(flags);
  const NamedTensors given = read_inputs(command.inputs, flags.image, model.inputs());
  model.specialise(given);
  const Engine engine = model.to_explain(!command.no_run);
  if (command.no_run || !can_time_here(engine)) return report::explain(engine, std::nullopt);
  return report::explain(engine, complete_inputs(engine, given, model.options().shapes));
}

}  // namespace

void ExplainCommand::run() const {
  for (const std::string& path : {json, html}) {
    if (!path.empty() && path != "-") check_writable(path);
  }
  const report::Explanation explanation = explain_model(build, *this);
  std::string text =
      layer.empty() ? report::explanation_text(explanation) : report::layer_story(explanation, layer);
  if (other) {
    const report::Comparison comparison = report::compare(explanation, explain_model(*other, *this));
    text = report::comparison_text(comparison, {build.model, other->model});
    if (!json.empty()) write_report(json, report::comparison_json(comparison));
  } else if (!json.empty()) {
    write_report(json, report::explanation_json(explanation));
  }
  if (!html.empty()) write_report(html, report::explanation_html(explanation, build.model));
  if (json != "-" && html != "-") print_result(text);
}

}  // namespace pumice::cli
