// Layers that SDP or CDP runs alone, from memory to memory.
#pragma once

#include "targets/nvdla/compiler/assembler.h"
#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {

void apply_steps(Assembler& assembler, const View& input, const Steps& steps, const View& output);

/// x * factor(the sum of squares over `size` channels around x's).
void normalise_across_channels(Assembler& assembler, const View& input, Field size, const Function& factor,
                               const View& output);

}  // namespace pumice::nvdla
