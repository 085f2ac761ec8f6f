// The weights of a convolution in which each kernel reads a stretch of channels of its own. That covers
// dense, grouped and depthwise layers, pools, and any choice or order of channels.
#pragma once

#include <vector>

#include "targets/nvdla/compiler/plan_sdp.h"

namespace pumice::nvdla {

// What CONV's registers hold.
constexpr Field kMostTaps = 32, kMostStride = 8, kMostDilation = 32, kMostPadBefore = 31, kMostPadAfter = 63;
constexpr Field kMostEntriesPerRow = 4096, kMostInputRows = 4096;
constexpr Field kMostKernelBytes = Field{1} << 18, kMostOutputPixels = Field{1} << 21;

struct Filter {
  /// Float32 [kernels, channels of a kernel, rows, columns].
  Tensor weights;
  /// For each kernel.
  Ints first_channels;
  std::vector<double> bias;
  /// The INT8 scale of each kernel, where the weights are already multiples of one. Otherwise empty.
  std::vector<float> scales;
  Sweep y, x;
  /// The sums are multiplied by it, before the bias is added.
  double gain = 1;

  Field kernels() const { return weights.shape()[0]; }
  Field channels() const { return weights.shape()[1]; }
  Field taps() const { return y.taps * x.taps; }
  /// The channels that these kernels read, from the start of an atom.
  Interval band(Interval kernels, Field atom_channels) const;
};

/// Kernel k sums a window of channel sources[k], or gives zero where that is negative.
Filter summing_filter(const Ints& sources, Sweep y = {}, Sweep x = {});

/// A filter's weights as the MAC array takes them.
class EncodedFilter {
 public:
  /// `steps` and `output` are what becomes of the sums.
  EncodedFilter(const Filter& filter, const Format& input, const Steps& steps, const Format& output,
                bool is_trial);

  const Incoming& sums() const { return sums_; }

  /// Dense weights in the order of direct convolution, with zeros where a kernel does not read.
  Cube pack(Assembler& assembler, Interval kernels, Interval channels) const;

 private:
  const Filter& filter_;
  Precision precision_;
  /// In the order of Filter::weights.
  std::vector<std::int16_t> bits_;
  Incoming sums_;
};

}  // namespace pumice::nvdla
