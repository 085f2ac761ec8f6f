#include "runtime/activation.h"

#include <cstring>

namespace pumice {
namespace {

template <int kWidth>
std::byte* copy_axis(const std::byte* from, std::byte* to, std::span<const std::int64_t> sizes,
                     std::span<const std::int64_t> strides) {
  const std::int64_t size = sizes[0], step = strides[0] * kWidth;
  if (sizes.size() == 1) {
    for (std::int64_t i = 0; i < size; ++i) std::memcpy(to + i * kWidth, from + i * step, kWidth);
    return to + size * kWidth;
  }
  for (std::int64_t i = 0; i < size; ++i)
    to = copy_axis<kWidth>(from + i * step, to, sizes.subspan(1), strides.subspan(1));
  return to;
}

}  // namespace

std::string activation_name(const std::string& name, int value) {
  return name.empty() ? "%" + std::to_string(value) : name;
}

Tensor dense_copy(const std::byte* first, DataType type, const Ints& sizes, const Ints& strides) {
  if (sizes.empty()) return dense_copy(first, type, {1}, {1}).reshaped({});
  Tensor dense(type, sizes);
  if (dense.count() == 0) return dense;
  std::byte* to = dense.bytes().data();
  switch (size_of(type)) {
    case 1: copy_axis<1>(first, to, sizes, strides); break;
    case 2: copy_axis<2>(first, to, sizes, strides); break;
    case 4: copy_axis<4>(first, to, sizes, strides); break;
    default: copy_axis<8>(first, to, sizes, strides);
  }
  return dense;
}

}  // namespace pumice
