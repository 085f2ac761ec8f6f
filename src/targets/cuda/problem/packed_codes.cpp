#include "targets/cuda/problem/packed_codes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/half_range.h"

namespace pumice::cuda {
namespace {

Bytes code_slabs(const Tensor& stored, const Quantization& quantization, int least) {
  const std::int64_t depth = stored.shape()[0], filters = stored.shape()[1],
                     count = ceil_div(depth, CodeSlab::kCodes);
  Bytes bytes(filters * count * sizeof(CodeSlab));
  auto* const slabs = reinterpret_cast<CodeSlab*>(bytes.data());
  const std::int8_t* const codes = stored.elements<std::int8_t>().data();
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t first = index * CodeSlab::kCodes;
    for (std::int64_t filter = 0; filter < filters; ++filter) {
      const std::int64_t at = quantization.block > 0
                                  ? filter * ceil_div(depth, quantization.block) + first / quantization.block
                                  : filter % std::ssize(quantization.scales);
      const int zero = quantization.block > 0 ? quantization.block_zero_points[at] : quantization.zero_point;
      CodeSlab& slab = slabs[filter * count + index];
      slab.scale = float_to_half(quantization.scales[at]);
      slab.offset = float_to_half(static_cast<float>(-1024 - (zero - least)));
      for (std::int64_t k = 0; k < std::min<std::int64_t>(CodeSlab::kCodes, depth - first); ++k)
        slab.codes[k] = static_cast<std::uint8_t>(codes[(first + k) * filters + filter] - least);
    }
  }
  return bytes;
}

}  // namespace

std::variant<PackedCodes, std::string> packed_codes_of(const Tensor& stored,
                                                       const Quantization& quantization) {
  if (quantization.block % CodeSlab::kCodes != 0)
    return fmt::format("its blocks have {} weights, not a multiple of {}", quantization.block,
                       CodeSlab::kCodes);
  float largest = 0;
  for (const float scale : quantization.scales) largest = std::max(largest, std::fabs(scale));
  // A smaller scale beside this one loses digits, but no more of them than the largest weights do.
  if (!(largest >= kSmallestNormalHalf && largest * 255 <= kLargestHalf))
    return "FP16 cannot hold its scales";
  // Unlike std::minmax, this loop has no branch to mispredict.
  std::int8_t least = INT8_MAX, most = INT8_MIN;
  for (const std::int8_t code : stored.elements<std::int8_t>()) {
    least = std::min(least, code);
    most = std::max(most, code);
  }
  return PackedCodes{most - least < 16 ? 4 : 8,
                     std::make_shared<Filter>(1, stored.shape()[1], 1, [stored, quantization, least] {
                       return code_slabs(stored, quantization, least);
                     })};
}

}  // namespace pumice::cuda
