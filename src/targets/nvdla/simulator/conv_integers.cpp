// Integer sums are exact, so their order is free: this is a plain matrix product.
#include "base/vectorised.h"
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

constexpr Field kTilePixels = 2, kSharePixels = 32, kShareKernels = 128;
/// So many products of bytes fit in 32 bits.
constexpr Field kExactStretch = 1 << 16;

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
void multiply_share(const ConvJob& job, const std::int16_t* patches, Field first_pixel, Field pixels,
                    Field first_kernel) {
  const Field stride = job.kernels.stride, truncate = job.conv.out_cvt.truncate;
  const Field pixel_stride = job.sums.pixel_stride;
  for (Field k = first_kernel; k < std::min(first_kernel + kShareKernels, job.shape.count);
       k += Kernels::kTile) {
    const std::int16_t* kernels = &job.kernels.values[k * stride];
    // An atom holds whole tiles, and the kernels past the last are zeros.
    std::byte* to = job.sum_at(k, first_pixel);
    for (Field p = 0; p < pixels; p += kTilePixels) {
      TileSums totals = {};
      for (Field i = 0; i < stride; i += kExactStretch)
        multiply_tile<Sum>(patches + p * stride + i, kernels + i, stride, std::min(kExactStretch, stride - i),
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
                            ? vectorised<multiply_share<std::int32_t>>()
                            : vectorised<multiply_share<std::int64_t>>();
  const Field stride = job.kernels.stride, kernel_shares = ceil_div(job.shape.count, kShareKernels);
  const Field share_pixels = std::min(kSharePixels, round_up(job.pixels(), kTilePixels));
  const Field nanoseconds = share_pixels * std::min(kShareKernels, job.shape.count) * (stride + 128) / 64;
  machine.share(ceil_div(job.pixels(), kSharePixels) * kernel_shares, nanoseconds,
                [&](Field begin, Field end) {
                  std::vector<std::int16_t> patches(share_pixels * stride);
                  for (Field share = begin; share < end; ++share) {
                    const Field first = share / kernel_shares * kSharePixels,
                                pixels = std::min(kSharePixels, job.pixels() - first);
                    if (share == begin || share % kernel_shares == 0) {
                      for (Field p = 0; p < pixels; ++p) job.gather(first + p, &patches[p * stride]);
                    }
                    multiply(job, patches.data(), first, pixels, share % kernel_shares * kShareKernels);
                  }
                });
}

}  // namespace pumice::nvdla::sim
