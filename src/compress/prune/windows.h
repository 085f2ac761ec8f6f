// Which elements of its input each output of a layer reads.
#pragma once

#include "compress/prune/network.h"

namespace pumice::pruning {

/// Positions are within one channel of one sample. A matrix product has just one, in each of its rows.
class Windows {
 public:
  Windows(const WeightLayer& layer, const Tensors& tensors);

  /// The position of the input that this tap brings to that position of the output. Negative if there is
  /// none.
  std::int64_t offset(std::int64_t position, std::int64_t tap) const;

  std::int64_t input_size = 1, output_size = 1;

 private:
  struct Axis {
    std::int64_t in, out, filter, stride, dilation, pad;
  };
  /// The last comes first.
  std::vector<Axis> axes_;
  bool is_transposed_;
};

}  // namespace pumice::pruning
