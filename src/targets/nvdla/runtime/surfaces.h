// Samples between row-major order and the NVDLA's own, in which the channels of a pixel lie together in
// atoms.
#pragma once

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

/// An image has R, G, B and A in this order, whatever its channels.
constexpr Field kPixelComponents = 4;
/// A16B16G16R16_F or A8B8G8R8.
constexpr Field image_format(Precision precision) { return precision == Precision::Fp16 ? 8 : 12; }

/// Of the last byte that the tensor's atoms take.
Field end_of(const BoundTensor& layout, const Hardware& hardware);

/// The lanes past the last channel are left as they are.
void pack_sample(const std::byte* dense, const BoundTensor& layout, const Hardware& hardware,
                 std::byte* surface);
void unpack_sample(const std::byte* surface, const BoundTensor& layout, const Hardware& hardware,
                   std::byte* dense);

}  // namespace pumice::nvdla
