// The work of verify(), apart from running the engine.
#pragma once

#include "ir/graph.h"
#include "pumice/verify.h"
#include "runtime/activation.h"

namespace pumice::verifying {

/// What an engine did with one set of inputs.
struct ObservedRun {
  std::vector<Layer> layers;
  /// As it was built.
  BuildOptions options;
  std::vector<Tensor> inputs, outputs;
  std::vector<Activation> activations;
  /// Of further runs, in which it reuses memory as it does in service.
  std::vector<std::vector<Tensor>> ordinary_outputs;
  bool is_seeded = false;
  /// The layers are those of a new build, whose kernels may round otherwise than those of the ordinary runs.
  bool is_rebuilt = false;
};

/// `model` is as it was imported. The result's device and target are left to the caller.
Verification check_run(const Graph& model, const ObservedRun& run, const VerifyOptions& options);

}  // namespace pumice::verifying
