#include "targets/nvdla/compiler/filter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "passes/precision/wide_values.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/sdp_stages.h"

namespace pumice::nvdla {
namespace {

std::vector<double> largest_weights(const Filter& filter) {
  const float* weight = filter.weights.elements<float>().data();
  const Field stretch = filter.channels() * filter.taps();
  std::vector<double> largest;
  for (Field kernel = 0; kernel < filter.kernels(); ++kernel, weight += stretch) {
    float most = 0, poison = 0;
    for (Field i = 0; i < stretch; ++i) {
      most = std::max(most, std::fabs(weight[i]));
      poison += weight[i] * 0;
    }
    if (poison != 0 || !std::isfinite(filter.bias[kernel]))
      refuse(kPrecisionRule, fmt::format("filter {} has a weight or a bias that is not finite", kernel));
    largest.push_back(most);
  }
  return largest;
}

/// All biases share one shift, and are 16 bits times their channel's unit. So a channel whose weights have
/// all but died would need a shift that wipes out the others' biases. Its weights take coarser steps instead,
/// though still finer than those of the strongest channel.
void coarsen_weak_kernels(std::vector<double>& scales, const Filter& filter, const Format& input,
                          const Steps& steps, const Format& output) {
  double added = 0;
  for (const Step& step : steps)
    if (step.kind == Step::Kind::Add && !step.is_per_point)
      added += largest_magnitude(step.values) *
               (step.tensor ? std::fabs(step.tensor->format.zero_point * step.tensor->format.scale) : 1);
  const double strongest = largest_magnitude(scales), unit = input.scale * filter.gain;
  const double harmless_shift = std::max(output.scale / (8 * strongest * unit), 1.0);
  for (std::size_t kernel = 0; kernel < scales.size(); ++kernel) {
    const double needed = (std::fabs(filter.bias[kernel]) + added) / (0x1p14 * harmless_shift * unit);
    scales[kernel] = std::max(scales[kernel], std::min(needed, strongest / 4));
  }
}

/// `spare` stands for the largest weight where all are zero.
std::vector<double> int8_scales(const Filter& filter, const std::vector<double>& largest, double spare) {
  if (!filter.scales.empty()) return {filter.scales.begin(), filter.scales.end()};
  const double strongest = largest_magnitude(largest);
  std::vector<double> scales;
  for (const double most : largest)
    scales.push_back((most > 0 ? most : strongest > 0 ? strongest : spare) / 127);
  return scales;
}

}  // namespace

Interval Filter::band(Interval kernels, Field atom_channels) const {
  const auto [low, high] =
      std::minmax_element(first_channels.begin() + kernels.first, first_channels.begin() + kernels.end());
  const Field first = *low / atom_channels * atom_channels;
  return {first, *high + channels() - first};
}

Filter summing_filter(const Ints& sources, Sweep y, Sweep x) {
  Filter filter{.weights = Tensor(DataType::Float32, {std::ssize(sources), 1, y.taps, x.taps}),
                .bias = std::vector<double>(sources.size()),
                .scales = std::vector<float>(sources.size(), 1),
                .y = y,
                .x = x};
  // A kernel of zeros reads what its neighbour does, so that it does not widen their slice.
  const auto first = std::find_if(sources.begin(), sources.end(), [](Field source) { return source >= 0; });
  Field nearest = first == sources.end() ? 0 : *first;
  for (std::size_t kernel = 0; kernel < sources.size(); ++kernel) {
    if (sources[kernel] >= 0) {
      nearest = sources[kernel];
      std::fill_n(&filter.weights.elements<float>()[kernel * filter.taps()], filter.taps(), 1.0F);
    }
    filter.first_channels.push_back(nearest);
  }
  return filter;
}

EncodedFilter::EncodedFilter(const Filter& filter, const Format& input, const Steps& steps,
                             const Format& output, bool is_trial)
    : filter_(filter), precision_(input.precision) {
  const std::vector<double> largest = largest_weights(filter);
  const Field stretch = filter.channels() * filter.taps();
  const float* weights = filter.weights.elements<float>().data();
  sums_ = {std::vector<double>(filter.kernels()), std::vector<double>(filter.kernels(), filter.gain),
           filter.bias, 0, true};
  if (!is_trial) bits_.resize(filter.weights.count());
  if (!input.is_integer()) {
    if (largest_magnitude(largest) > kLargestHalf)
      refuse(kPrecisionRule,
             fmt::format("it has a weight of {:.4g}, beyond FP16", largest_magnitude(largest)));
    for (std::size_t i = 0; i < bits_.size(); ++i)
      bits_[i] = static_cast<std::int16_t>(float_to_half(weights[i]));
    return;
  }

  std::vector<double> scales = int8_scales(filter, largest, output.scale / input.scale);
  coarsen_weak_kernels(scales, filter, input, steps, output);
  for (Field kernel = 0; kernel < filter.kernels(); ++kernel) {
    const double per_step = 1 / scales[kernel];
    std::int64_t total = 0;
    for (Field i = kernel * stretch; !is_trial && i < (kernel + 1) * stretch; ++i) {
      // Truncation rounds down, once the number is positive.
      bits_[i] = static_cast<std::int16_t>(
          static_cast<int>(std::clamp(weights[i] * per_step + 128.5, 0.0, 255.0)) - 128);
      total += bits_[i];
    }
    sums_.offset[kernel] = -static_cast<double>(total * input.zero_point);
    sums_.unit[kernel] *= scales[kernel] * input.scale;
    sums_.bound = std::max(sums_.bound, std::fabs(filter.bias[kernel]) + largest[kernel] * filter.gain *
                                                                             static_cast<double>(stretch) *
                                                                             input.magnitude());
  }
}

Cube EncodedFilter::pack(Assembler& assembler, Interval kernels, Interval channels) const {
  const Hardware& hardware = assembler.hardware();
  const Field size = element_bytes(precision_), taps = filter_.taps();
  Cube cube{.address = {0, 0},
            .size = round_up(kernels.count * channels.count * taps * size, hardware.entry_bytes),
            .width = filter_.x.taps,
            .height = filter_.y.taps,
            .channels = channels.count};
  if (assembler.is_trial()) return cube;

  std::vector<std::byte> bytes(cube.size);
  for (const Interval group : pieces_of(kernels.count, hardware.group_kernels(precision_))) {
    for (Field member = 0; member < group.count; ++member) {
      const Field kernel = kernels.first + group.first + member;
      const Field first = filter_.first_channels[kernel] - channels.first;
      const std::int16_t* bits = &bits_[kernel * filter_.channels() * taps];
      for (Field channel = first, step_start = 0, width = 0; channel < first + filter_.channels();
           ++channel) {
        if (channel >= step_start + width) {
          step_start = channel / hardware.atomic_channels * hardware.atomic_channels;
          width = std::min(hardware.atomic_channels, channels.count - step_start);
        }
        std::byte* to = bytes.data() + ((group.first * channels.count + step_start * group.count) * taps +
                                        member * width + channel - step_start) *
                                           size;
        for (Field tap = 0; tap < taps; ++tap, ++bits, to += group.count * width * size) {
          to[0] = static_cast<std::byte>(*bits);
          if (size == 2) to[1] = static_cast<std::byte>(*bits >> 8);
        }
      }
    }
  }
  cube.address = assembler.constant(bytes);
  return cube;
}

}  // namespace pumice::nvdla
