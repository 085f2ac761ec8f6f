#include "targets/nvdla/loadable/operations.h"

namespace pumice::nvdla {

Cube packed_cube(const Hardware& hardware, Precision precision, Field channels, Field height, Field width,
                 Address address) {
  const Field line = width * hardware.atom_bytes, surface = height * line;
  return {.port = address.memory < 0 ? Port::Wire : Port::Dram,
          .address = address,
          .size = surface * ceil_div(channels, hardware.atom_elements(precision)),
          .width = width,
          .height = height,
          .channels = channels,
          .line_stride = line,
          .surface_stride = surface};
}

std::string_view name_of(Engine engine) {
  constexpr std::array<std::string_view, kEngineCount> kNames{"BDMA", "CONV", "SDP", "PDP", "CDP", "RUBIK"};
  return kNames.at(static_cast<std::size_t>(engine));
}

}  // namespace pumice::nvdla
