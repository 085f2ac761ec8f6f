// Brings a convolution's input into the form that its kernels read.
#pragma once

#include "targets/cuda/lowering/lowering.h"
#include "targets/cuda/problem/problem.h"

namespace pumice::cuda {

/// Nothing if the view does not lie as images do.
using AsImages = std::function<std::optional<Images>(const View&)>;

/// Input 0 of `node` as images stored as `stored`. If it does not lie so, it is first converted to `layout`.
Images images_through(Lowering& lowering, const Node& node, const Type& stored, const Layout& layout,
                      const AsImages& as_images);
/// The same for an image or a matrix.
Images images_for(Lowering& lowering, const Node& node, int channel_axis, const Type& stored);

/// Whether the input is so narrow that 16 bytes of each pixel would be mostly padding.
bool is_narrow_input(const ConvProblem& problem, std::int64_t channels);

/// Changes the filter and its axes to those for a folded input (see below), and gives that input's channels.
std::int64_t fold_filter(ConvProblem& problem, std::int64_t channels, int element_size);

/// Sets the problem's input to a copy of `source` in which the padding is written out. With `folds`, each
/// block of pixels that one stride covers becomes one pixel, so that a 7x7/2 filter on 3 channels is a 4x4/1
/// on 12; the filter changes to match.
void repack_input(Lowering& lowering, const Node& node, ValueId source, const Type& stored, bool folds,
                  ConvProblem& problem);

/// With its last axis as the channels, if it lies so.
std::optional<Images> rows_as_images(const View& view, const Storage& storage);

}  // namespace pumice::cuda
