// Integer sums are exact, so their order is free: this is a plain matrix product.
#include "base/vectorised.h"
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

constexpr Field kTilePixels = 2, kBlockPixels = 32, kBlockKernels = 128;
/// So many products of bytes fit in 32 bits.
constexpr Field kExactRun = 1 << 16;

using TileSums = std::int64_t[kTilePixels][Kernels::kTile];

/// Compilers turn this into multiply-adds of 16-bit pairs.
template <class Sum>
void multiply_tile(const std::int16_t* patches, const std::int16_t* kernels, Field stride, Field count,
                   TileSums& totals) {
  Sum sums[kTilePixels][Kernels::kTile] = {};
  for (Field i = 0; i < count / Kernels::kElementStep * Kernels::kElementStep; ++i) {
    for (Field p = 0; p < kTilePixels; ++p) {
      for (Field k = 0; k < Kernels::kTile; ++k)
        sums[p][k] += patches[p * stride + i] * kernels[k * stride + i];
    }
  }
  for (Field p = 0; p < kTilePixels; ++p) {
    for (Field k = 0; k < Kernels::kTile; ++k) totals[p][k] += sums[p][k];
  }
}

template <class Sum>
void multiply_block(const ConvJob& job, const std::int16_t* patches, Field first_pixel, Field pixels,
                    Field first_kernel) {
  const Field stride = job.kernels.stride, truncate = job.conv.out_cvt.truncate;
  const Field pixel_stride = job.sums.pixel_stride;
  for (Field k = first_kernel; k < std::min(first_kernel + kBlockKernels, job.shape.count);
       k += Kernels::kTile) {
    const std::int16_t* kernels = &job.kernels.values[k * stride];
    // An atom holds whole tiles, and the kernels past the last are zeros.
    std::byte* to = job.sum_at(k, first_pixel);
    for (Field p = 0; p < pixels; p += kTilePixels) {
      TileSums totals = {};
      for (Field i = 0; i < stride; i += kExactRun)
        multiply_tile<Sum>(patches + p * stride + i, kernels + i, stride, std::min(kExactRun, stride - i),
                           totals);
      for (Field row = 0; row < std::min(kTilePixels, pixels - p); ++row) {
        for (Field i = 0; i < Kernels::kTile; ++i) {
          store(to + (p + row) * pixel_stride + 4 * i,
                static_cast<std::int32_t>(saturate(round_shift(totals[row][i], truncate), 32)));
        }
      }
    }
  }
}

}  // namespace

void multiply_integers(const ConvJob& job, const Machine& machine) {
  const auto multiply = job.conv.out_precision == Precision::Int8
                            ? vectorised<multiply_block<std::int32_t>>()
                            : vectorised<multiply_block<std::int64_t>>();
  const Field stride = job.kernels.stride, kernel_blocks = ceil_div(job.shape.count, kBlockKernels);
  const Field block_pixels = std::min(kBlockPixels, round_up(job.pixels(), kTilePixels));
  const Field nanoseconds = block_pixels * std::min(kBlockKernels, job.shape.count) * (stride + 128) / 64;
  machine.share(ceil_div(job.pixels(), kBlockPixels) * kernel_blocks, nanoseconds,
                [&](Field begin, Field end) {
                  std::vector<std::int16_t> patches(block_pixels * stride);
                  for (Field block = begin; block < end; ++block) {
                    const Field first = block / kernel_blocks * kBlockPixels,
                                pixels = std::min(kBlockPixels, job.pixels() - first);
                    if (block == begin || block % kernel_blocks == 0) {
                      for (Field p = 0; p < pixels; ++p) job.gather(first + p, &patches[p * stride]);
                    }
                    multiply(job, patches.data(), first, pixels, block % kernel_blocks * kBlockKernels);
                  }
                });
}

}  // namespace pumice::nvdla::sim
