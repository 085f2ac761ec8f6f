// A first layer's few channels leave most of the MAC array idle. CONV can instead read interleaved pixels,
// and then takes a whole row of the filter in one step.
#pragma once

#include "targets/nvdla/compiler/filter.h"

namespace pumice::nvdla {

/// Whether CONV can read the input as an image, and gains enough by it to be worth a second layout.
bool suits_image(const Hardware& hardware, const Filter& filter, Extent input, Precision precision,
                 Extent output);

/// As convolve(), from Assembler::bind_image().
void convolve_image(Assembler& assembler, const View& image, const Filter& filter, const Steps& steps,
                    const View& output);

}  // namespace pumice::nvdla
