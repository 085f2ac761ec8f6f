// Planning an engine's model again with one thing changed, to learn what that change would gain.
#pragma once

#include <optional>

#include "onnx/import.h"
#include "pumice/prune.h"
#include "report/explanation.h"

namespace pumice::advice {

class Replanner {
 public:
  explicit Replanner(const report::Explanation& explanation);

  /// The engine's model. A stripped engine has none.
  const std::optional<onnx::ModelFile>& model() const { return model_; }
  /// Options that give the engine's plan. A build that asked for 8 bits and had no scales is a float one
  /// here.
  const BuildOptions& options() const { return options_; }
  bool is_quantized() const { return is_quantized_; }

  /// The layers that the cost model gives under `changed`, after pruning the model if that is asked. There
  /// are none if the engine is stripped, or its model cannot be built so.
  std::vector<Layer> layers(const BuildOptions& changed, const std::optional<PruneOptions>& cut = {}) const;
  /// Their time over the engine's own, both estimated. So it also scales a time that was measured.
  std::optional<double> time_ratio(const BuildOptions& changed,
                                   const std::optional<PruneOptions>& cut = {}) const;

 private:
  std::optional<onnx::ModelFile> model_;
  BuildOptions options_;
  Device device_;
  bool is_quantized_;
  mutable std::optional<double> own_ms_;
};

}  // namespace pumice::advice
