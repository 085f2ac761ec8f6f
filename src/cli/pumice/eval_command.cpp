// `pumice eval`.
#include "base/files.h"
#include "cli/model.h"
#include "cli/pumice/commands.h"
#include "cli/terminal.h"
#include "frontend/evaluation.h"
#include "report/evaluation.h"

namespace pumice::cli {
namespace {

struct EvalCommand {
  BuildFlags build;
  EvalRequest request;
  std::string json;

  void run() {
    Model model(build);
    check_outputs({json});
    request.model_path = build.model;
    const Evaluation evaluation = evaluate(model, request);
    if (!json.empty()) write_report(json, report::evaluation_json(evaluation));
    if (json != "-") print_result(report::evaluation_text(evaluation));
  }
};

}  // namespace

void add_eval(CLI::App& app) {
  const auto state = std::make_shared<EvalCommand>();
  CLI::App& command =
      add_model_command(app, "eval", "Score a model, an engine or a build by its task, on --data", state);
  FlagGroup own(command, "Options");
  own.value("--against", "ORIGINAL", state->request.original_path,
            "The ONNX file or engine to compare with (default: MODEL's own model, in FP32)");
  own.value("--labels", "FILE", state->request.labels_path,
            "The right answers: class numbers, a .npy of masks, or COCO's .json");
  own.value("--task", "TASK", state->request.task,
            "auto (default), classification, detection, segmentation, embedding or language");
  own.value("--json", "FILE", state->json, "Write the scores there; - is standard output");
  own.option("gpu", state->build);
  add_build_flags(command, state->build);
  add_image_flags(command, state->build);
}

}  // namespace pumice::cli
