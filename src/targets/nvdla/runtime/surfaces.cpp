#include "targets/nvdla/runtime/surfaces.h"

namespace pumice::nvdla {
namespace {

Field lanes_of(const BoundTensor& layout, const Hardware& hardware) {
  return layout.pixel_format < kFeatureFormat ? kPixelComponents : hardware.atom_elements(layout.precision);
}

/// Calls `visit(dense offset, surface offset)` for each byte.
template <class Visit>
void for_each_surface_byte(const BoundTensor& layout, const Hardware& hardware, Visit visit) {
  const Field size = element_bytes(layout.precision), lanes = lanes_of(layout, hardware);
  Field dense = 0;
  for (Field channel = 0; channel < layout.channels; ++channel) {
    for (Field y = 0; y < layout.height; ++y) {
      const Field row =
          channel / lanes * layout.surface_stride + y * layout.line_stride + channel % lanes * size;
      for (Field x = 0; x < layout.width; ++x)
        for (Field byte = 0; byte < size; ++byte) visit(dense++, row + x * lanes * size + byte);
    }
  }
}

}  // namespace

Field end_of(const BoundTensor& layout, const Hardware& hardware) {
  const Field lanes = lanes_of(layout, hardware);
  return (ceil_div(layout.channels, lanes) - 1) * layout.surface_stride +
         (layout.height - 1) * layout.line_stride + layout.width * lanes * element_bytes(layout.precision);
}

void pack_sample(const std::byte* dense, const BoundTensor& layout, const Hardware& hardware,
                 std::byte* surface) {
  for_each_surface_byte(layout, hardware, [&](Field from, Field to) { surface[to] = dense[from]; });
}

void unpack_sample(const std::byte* surface, const BoundTensor& layout, const Hardware& hardware,
                   std::byte* dense) {
  for_each_surface_byte(layout, hardware, [&](Field to, Field from) { dense[to] = surface[from]; });
}

}  // namespace pumice::nvdla
