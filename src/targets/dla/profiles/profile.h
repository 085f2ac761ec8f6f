// The DLA targets: the Jetsons with their JetPack releases, and the open NVDLA's configurations.
#pragma once

#include <string>
#include <string_view>

#include "pumice/options.h"

namespace pumice::dla {

/// The releases of TensorRT between which the rules change, oldest first.
enum class Release : std::uint8_t { Trt7, Trt85, Trt86, Trt10, Trt11, Never };

struct JetPack {
  std::string_view name, tensorrt;
  Release release = Release::Never;
  /// The loadables that one core holds.
  int subgraphs = 0;
};

/// What estimates assume of one core. docs/dla.md says which figures are published and which are fitted.
struct DlaSpeed {
  double clock_ghz = 0;
  /// The multiply-adds of a cycle, and the input and output channels that they span.
  std::int64_t int8_macs = 0, fp16_macs = 0, channels = 0, int8_kernels = 0, fp16_kernels = 0;
  /// Elements in a cycle: of scales, sums and ReLU, of pools, and of look-up functions.
  double element_rate = 0, pool_rate = 0, lookup_rate = 0;
  double memory_gb_per_s = 0, layer_us = 0, subgraph_us = 0;
};

struct Jetson {
  /// "orin", and "Orin".
  std::string_view name, title;
  bool has_sparsity = false;
  std::int64_t most_sram_bytes = 0;
  DlaSpeed dla;
};

struct Profile {
  std::string target;
  /// Both are null for an open NVDLA.
  const Jetson* jetson = nullptr;
  const JetPack* jetpack = nullptr;
  std::int64_t sram_bytes = 0, local_dram_bytes = 0, global_dram_bytes = 0;
  /// The user named no target, so the board may be another Jetson.
  bool is_assumed = false;

  bool is_xavier() const { return target == "xavier"; }
  /// "Orin's DLA", "nv_full".
  std::string title() const;
};

const JetPack& jetpack_of(Release release);

bool is_dla_target(std::string_view name);
/// Whether it names the DLA of a Jetson.
bool is_jetson_target(std::string_view name);
/// By the device or by the target.
bool asks_for_dla(const BuildOptions& options);

/// A target, release, core or pool size that does not exist is an error.
Profile profile_of(const BuildOptions& options);

/// Checks the options of a build for a DLA, and fills in the device and, with a notice, a
/// precision that it has. Other builds are left as they are, unless they have options for a DLA.
void settle_options(BuildOptions& options);

}  // namespace pumice::dla
