// The configurations of the open NVDLA. A loadable does not name its own, so every reader is told.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/numbers.h"

namespace pumice::nvdla {

enum class Precision : std::uint8_t { Int8, Int16, Fp16 };

constexpr std::int64_t element_bytes(Precision precision) { return precision == Precision::Int8 ? 1 : 2; }
/// "INT8".
std::string_view name_of(Precision precision);

struct Hardware {
  std::string_view name;
  bool has_16_bit = false;
  /// Channels and INT8 kernels that the MAC array takes in one step.
  std::int64_t atomic_channels = 0, atomic_kernels = 0;
  /// The unit in which feature data lies in memory.
  std::int64_t atom_bytes = 0;
  /// The convolution buffer, which input rows and weights share.
  std::int64_t banks = 0, bank_entries = 0, entry_bytes = 0;
  /// SDP's third stage, with its look-up table.
  bool has_y_stage = false;
  /// BDMA, RUBIK, compressed weights, Winograd and batches.
  bool has_extras = false;
  bool has_sram = false;
  /// Elements in a cycle.
  std::int64_t x_rate = 0, y_rate = 0, pdp_rate = 0, cdp_rate = 0;
  /// Output columns that PDP's line buffer holds when its windows do not overlap vertically.
  std::int64_t pdp_line_width = 0;
  /// What estimates assume of the system around the core.
  double clock_ghz = 1, dram_gb_per_s = 0;

  std::int64_t bank_bytes() const { return bank_entries * entry_bytes; }
  std::int64_t atom_elements(Precision precision) const { return atom_bytes / element_bytes(precision); }
  /// The kernels of one group of weights.
  std::int64_t group_kernels(Precision precision) const { return atomic_kernels / element_bytes(precision); }

  /// Buffer entries that one row of feature data takes.
  std::int64_t entries_per_row(std::int64_t width, std::int64_t channels, Precision precision) const;
  std::int64_t banks_for_entries(std::int64_t entries) const { return ceil_div(entries, bank_entries); }
  std::int64_t banks_for_bytes(std::int64_t bytes) const { return ceil_div(bytes, bank_bytes()); }
  /// The most output columns that one pass of PDP makes.
  std::int64_t pdp_pass_width(std::int64_t window_height, std::int64_t stride_y) const;
};

const Hardware& nv_full();
const Hardware& nv_large();
const Hardware& nv_small();
std::span<const Hardware> all_hardware();
/// In any letter case. Null if there is none.
const Hardware* find_hardware(std::string_view name);

}  // namespace pumice::nvdla
