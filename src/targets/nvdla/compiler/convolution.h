#pragma once

#include "targets/nvdla/compiler/filter.h"

namespace pumice::nvdla {

/// output = steps(filter * input + bias), in as many pairs of CONV and SDP as it takes. The output's size
/// says how far the filter moves, and whatever it reads outside the input is zero.
void convolve(Assembler& assembler, View input, Filter filter, const Steps& steps, const View& output);

/// All but its weights and its banks. `input` holds the channels that the tile reads.
Conv conv_for_tile(const Hardware& hardware, const Filter& filter, const View& input, const Tile& tile);

}  // namespace pumice::nvdla
