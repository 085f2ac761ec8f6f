// Running a GPU segment.
#pragma once

#include "runtime/program.h"
#include "targets/cuda/runtime/stored_activations.h"

namespace pumice::cuda {

/// Code whose kernels and constants are on a GPU.
class LoadedCode : public Program {
 public:
  LoadedCode(const Gpu& gpu, const Segment& segment, bool keep_activations = false);
  std::unique_ptr<Execution> create_execution() const override { return create_execution_in(nullptr); }
  std::unique_ptr<Execution> create_execution_in(void* arena) const override;

 private:
  friend class CodeExecution;

  Gpu gpu_;
  Code code_;
  /// The buffers up to here are the activations. Those beyond are the inputs and the outputs.
  std::int64_t planned_bytes_;
  std::vector<std::string> layer_names_;
  std::vector<LoadedKernel> kernels_;
  DeviceConstants constants_;
  std::vector<StoredActivation> activations_;
  bool only_launches_ = true, can_be_replayed_ = false, has_checks_ = false, watches_overflow_ = false,
       updates_in_place_;
};

}  // namespace pumice::cuda
