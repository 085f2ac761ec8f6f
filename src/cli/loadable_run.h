// An NVDLA loadable on the simulator, for `pumice dla-run` and for Python.
#pragma once

#include <string>
#include <vector>

#include "targets/nvdla/loadable/estimate.h"
#include "targets/nvdla/simulator/simulator.h"

namespace pumice::cli {

struct OperationEstimate {
  std::size_t task = 0, operation = 0;
  std::string engine;
  nvdla::Cycles cycles;
};

class LoadableRun {
 public:
  LoadableRun(const std::string& path, const std::string& target);

  const nvdla::Hardware& hardware() const { return hardware_; }
  const nvdla::Loadable& loadable() const { return simulator_.loadable(); }

  void check_input_count(std::size_t count) const;
  /// `source` says where the buffer came from.
  void check_input(std::size_t index, const Bytes& buffer, const std::string& source) const;
  /// It gives notice of anything doubtful, and of inputs that are left out.
  std::vector<Bytes> simulate(const std::vector<Bytes>& inputs, int threads) const;
  std::vector<OperationEstimate> estimate_operations() const;

 private:
  std::string path_;
  const nvdla::Hardware& hardware_;
  nvdla::Simulator simulator_;
};

/// "int8 64x56x56".
std::string layout_text(const nvdla::BoundTensor& tensor);

}  // namespace pumice::cli
