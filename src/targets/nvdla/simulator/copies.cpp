// RUBIK and BDMA, which only move bytes.
#include <cstring>

#include "targets/nvdla/simulator/engines.h"

namespace pumice::nvdla::sim {
namespace {

void contract(const Rubik& rubik, const Machine& machine) {
  const Feature src = machine.feature(rubik.src), dst = machine.feature(rubik.dst);
  const Field surfaces = ceil_div(rubik.dst.channels, machine.hardware.atom_elements(rubik.precision));
  for (Field surface = 0; surface < surfaces; ++surface) {
    for (Field y = 0; y < rubik.dst.height; ++y) {
      for (Field x = 0; x < rubik.dst.width; ++x) {
        const Field phase = y % rubik.stride_y * rubik.stride_x + x % rubik.stride_x;
        std::memmove(dst.at(surface, y, x),
                     src.at(phase * surfaces + surface, y / rubik.stride_y, x / rubik.stride_x),
                     src.pixel_stride);
      }
    }
  }
}

void transpose(const Rubik& rubik, const Machine& machine) {
  const bool splits = rubik.mode == RubikMode::Split;
  const Cube& planar = splits ? rubik.dst : rubik.src;
  const Field bytes = element_bytes(rubik.precision), lanes = machine.hardware.atom_elements(rubik.precision);
  const Feature atoms = machine.feature(splits ? rubik.src : rubik.dst);
  const Feature planes{machine.at(planar.address), bytes, planar.line_stride, planar.plane_stride};
  for (Field c = 0; c < (splits ? planar.channels : round_up(planar.channels, lanes)); ++c) {
    for (Field y = 0; y < planar.height; ++y) {
      for (Field x = 0; x < planar.width; ++x) {
        std::byte* lane = atoms.at(c / lanes, y, x) + c % lanes * bytes;
        if (splits) {
          std::memmove(planes.at(c, y, x), lane, bytes);
        } else if (c < planar.channels) {
          std::memmove(lane, planes.at(c, y, x), bytes);
        } else {
          std::memset(lane, 0, bytes);
        }
      }
    }
  }
}

}  // namespace

void run(const Rubik& rubik, const Machine& machine) {
  (rubik.mode == RubikMode::Contract ? contract : transpose)(rubik, machine);
}

void run(const Bdma& bdma, const Machine& machine) {
  for (const Transfer& copy : bdma.transfers) {
    const Feature src{machine.at(copy.source), 0, copy.source_line, copy.source_surface};
    const Feature dst{machine.at(copy.destination), 0, copy.destination_line, copy.destination_surface};
    for (Field surface = 0; surface < copy.surface_repeat; ++surface) {
      for (Field y = 0; y < copy.line_repeat; ++y)
        std::memmove(dst.at(surface, y, 0), src.at(surface, y, 0), copy.line_size);
    }
  }
}

}  // namespace pumice::nvdla::sim
