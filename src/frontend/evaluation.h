// `eval`, as every front end asks for it.
#pragma once

#include "frontend/model_state.h"
#include "pumice/evaluate.h"

namespace pumice {

struct EvalRequest {
  /// The last three may be empty.
  std::string model_path, original_path, task, labels_path;
  /// In memory. Without them, the model's --data names the samples, and `labels_path` their labels.
  Samples data;
  std::vector<std::int64_t> labels;
};

Evaluation evaluate(ModelState& model, const EvalRequest& request);

}  // namespace pumice
