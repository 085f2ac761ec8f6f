// Looking through a convolution's data for what a fast kernel would spread to results that do not depend on
// it.
#pragma once

#include "targets/cpu/kernels/kernel_builder.h"

namespace pumice::cpu {

/// Adds an action that raises the alarm of the kernel's NanWatch for a NaN or an infinity in dense floats.
void watch_for_non_finite(KernelBuilder& k, const View& data);

/// Where a 3x3 convolution's tiles of outputs lie on its data.
struct TileGrid {
  std::int64_t tile = 0;
  /// The padding before the data's rows and columns.
  std::int64_t top = 0, left = 0;
  std::int64_t output_rows = 0, output_columns = 0;
};

struct Pixel {
  std::int64_t image = 0, row = 0, column = 0;
};

/// Gives the function that finds, in a run, the outputs of each tile that reads a NaN, an infinity, or a
/// pixel far larger than another. The data is dense floats, with its channels last.
std::function<std::vector<Pixel>()> finder_of_spoiled_outputs(KernelBuilder& k, const View& data,
                                                              const TileGrid& grid);

}  // namespace pumice::cpu
