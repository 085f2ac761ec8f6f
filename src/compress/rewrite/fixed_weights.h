// Not every constant that a layer multiplies by was learnt. A detector's bins, a blur, a choice of channels
// and a Fourier basis follow a formula, and no other weight can make up for a change to one of them.
#pragma once

#include <optional>
#include <string>

#include "compress/rewrite/codes.h"

namespace pumice {

/// The sign that the Float32 weights follow a formula, as a clause about their layer. Nothing if they look
/// learnt.
std::optional<std::string> why_not_learnt(const Tensor& weights, int filter_axis);

/// The same, but nothing too if the codes would hold every weight exactly, as they do zeros and ones.
std::optional<std::string> why_not_rounded(const Tensor& weights, int filter_axis, const Codes& codes);

}  // namespace pumice
