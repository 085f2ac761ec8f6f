#include "base/files.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "frontend/explain.h"
#include "report/comparison.h"

namespace pumice::cli {
namespace {

report::Explanation explain_model(const BuildFlags& flags, const ExplainCommand& command) {
  Model model(flags);
  const NamedTensors given = model.read_inputs(command.inputs);
  model.specialise(given);
  const Engine engine = model.to_explain(!command.no_run);
  return explain_at(engine, given, model.options().shapes, !command.no_run, model.options());
}

}  // namespace

void ExplainCommand::run() const {
  check_outputs({json, html});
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
