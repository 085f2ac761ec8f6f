#include "targets/nvdla/loadable/hardware.h"

#include <array>
#include <bit>

#include "base/text.h"

namespace pumice::nvdla {
namespace {

// The memory rates are what is achieved, and are fitted: docs/nvdla.md says to what.
// clang-format off
constexpr std::array<Hardware, 3> kHardware{{
    {.name = "nv_full", .has_16_bit = true, .atomic_channels = 64, .atomic_kernels = 32, .atom_bytes = 32,
     .banks = 16, .bank_entries = 256, .entry_bytes = 128,
     .has_y_stage = true, .has_extras = true, .has_sram = true,
     .x_rate = 16, .y_rate = 4, .pdp_rate = 8, .cdp_rate = 8, .pdp_line_width = 128, .dram_gb_per_s = 17.8},
    {.name = "nv_large", .atomic_channels = 64, .atomic_kernels = 32, .atom_bytes = 32,
     .banks = 16, .bank_entries = 512, .entry_bytes = 64,
     .has_y_stage = true, .has_sram = true,
     .x_rate = 16, .y_rate = 4, .pdp_rate = 8, .cdp_rate = 8, .pdp_line_width = 128, .dram_gb_per_s = 17.8},
    {.name = "nv_small", .atomic_channels = 8, .atomic_kernels = 8, .atom_bytes = 8,
     .banks = 32, .bank_entries = 512, .entry_bytes = 8,
     .x_rate = 1, .pdp_rate = 1, .cdp_rate = 1, .pdp_line_width = 128, .dram_gb_per_s = 0.5},
}};
// clang-format on

}  // namespace

std::string_view name_of(Precision precision) {
  return precision == Precision::Int8 ? "INT8" : precision == Precision::Int16 ? "INT16" : "FP16";
}

std::int64_t Hardware::entries_per_row(std::int64_t width, std::int64_t channels, Precision precision) const {
  const std::int64_t atoms = ceil_div(channels, atom_elements(precision));
  const std::int64_t per_entry = entry_bytes / atom_bytes, rest = atoms % per_entry;
  // Pixels share an entry only in halves or quarters.
  return atoms / per_entry * width + (rest == 3 ? width : ceil_div(rest * width, per_entry));
}

std::int64_t Hardware::pdp_pass_width(std::int64_t window_height, std::int64_t stride_y) const {
  const auto open_rows = static_cast<std::uint64_t>(ceil_div(window_height, stride_y));
  return pdp_line_width / static_cast<std::int64_t>(std::bit_ceil(open_rows));
}

const Hardware& nv_full() { return kHardware[0]; }
const Hardware& nv_large() { return kHardware[1]; }
const Hardware& nv_small() { return kHardware[2]; }
std::span<const Hardware> all_hardware() { return kHardware; }

const Hardware* find_hardware(std::string_view name) {
  for (const Hardware& hardware : kHardware) {
    if (hardware.name == lower_case(name)) return &hardware;
  }
  return nullptr;
}

}  // namespace pumice::nvdla
