// Copies, changes of format, padding and interleaving.
#pragma once

#include <span>

#include "targets/nvdla/compiler/assembler.h"
#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {

/// The same real values, in the output's format.
void copy(Assembler& assembler, const View& input, const View& output);

/// The view itself if it has that format, and otherwise a copy.
View in_format(Assembler& assembler, const View& view, const Format& format);

struct Border {
  Field before = 0, after = 0;

  Field total() const { return before + after; }
};

void pad_pixels(Assembler& assembler, const View& input, Border rows, Border columns, Pad::Mode mode,
                double fill, const View& output);

/// Output pixel (y * down + j, x * across + i) is pixel (y, x) of phases[j * across + i].
void interleave(Assembler& assembler, std::span<const View> phases, Field down, Field across,
                const View& output);

}  // namespace pumice::nvdla
