// How a convolution is cut up so that each piece fits the convolution buffer.
#pragma once

#include <optional>
#include <string>

#include "targets/nvdla/compiler/filter.h"

namespace pumice::nvdla {

struct ConvTiling {
  /// Of each slice. It is a multiple of an atom's channels, unless not even so many kernels fit.
  Field kernels = 0;
  /// The most outputs of a tile.
  Field rows = 0, columns = 0;
  Field data_banks = 0, weight_banks = 0;
  /// A slice's weights stay in the buffer from tile to tile.
  bool keeps_weights = false;
  double cycles = 0;
};

struct ConvProblem {
  const Hardware& hardware;
  const Filter& filter;
  const View &input, &output;
};

/// The one that is estimated to be fastest. Nothing if one kernel and its window do not fit together.
std::optional<ConvTiling> choose_tiling(const ConvProblem& problem);

/// The buffer's arithmetic for the layer taken whole.
std::string whole_layer_text(const ConvProblem& problem);
/// The same for the least that an operation can be.
std::string least_tile_text(const ConvProblem& problem);

}  // namespace pumice::nvdla
