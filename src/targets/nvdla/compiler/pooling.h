#pragma once

#include "targets/nvdla/compiler/assembler.h"

namespace pumice::nvdla {

/// The largest or the least of each window, of any size. Padding is ignored, and the formats are the same.
void pool_extremes(Assembler& assembler, View input, PoolMode mode, Sweep y, Sweep x, const View& output);

/// The sum of each window, with zeros for padding, over the product of a divisor for its row and one for its
/// column.
struct MeanAxis {
  Sweep sweep;
  std::vector<double> divisors;
};
void pool_means(Assembler& assembler, View input, MeanAxis y, MeanAxis x, const View& output);

}  // namespace pumice::nvdla
