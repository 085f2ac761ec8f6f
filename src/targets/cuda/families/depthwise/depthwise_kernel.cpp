// The candidates of kernels/generic/depthwise.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "targets/cuda/families/depthwise/depthwise.h"

namespace pumice::cuda {
namespace {

constexpr int kDepthwiseThreads = 128;

struct Patch {
  int lanes, height, width;

  Dim channel_vectors(const ConvProblem& problem) const { return ceil_div(problem.out_channels(), lanes); }
  Dim across(const ConvProblem& problem) const { return ceil_div(problem.out_width, Dim(width)); }
  Dim down(const ConvProblem& problem) const { return ceil_div(problem.out_height, Dim(height)); }
  Dim threads(const ConvProblem& problem) const {
    return problem.input.count * down(problem) * across(problem) * channel_vectors(problem);
  }
};

/// How many different inputs `outputs` neighbouring windows read along an axis.
std::int64_t inputs_read(const FilterAxis& axis, int outputs) {
  return std::min(outputs * axis.taps, (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1);
}

/// [tap][channel].
Bytes pack_depthwise_weights(const ConvProblem& problem, std::int64_t padded_channels) {
  Bytes packed(problem.taps() * padded_channels * sizeof(float));
  const auto* rows = reinterpret_cast<const float*>(problem.filter->rows().data());
  for (std::int64_t channel = 0; channel < problem.out_channels(); ++channel)
    for (std::int64_t tap = 0; tap < problem.taps(); ++tap)
      reinterpret_cast<float*>(packed.data())[tap * padded_channels + channel] =
          rows[channel * problem.taps() + tap];
  return packed;
}

void write_depthwise_input(KernelWriter& writer, const Images& input) {
  const auto& quantization = input.type.quantization;
  if (quantization) writer.integer("input_zero", quantization->zero_point);
  writer.member(fmt::format(
      "DEVICE Packed<Element, kLanes> padding() const {{\n    Packed<Element, kLanes> zeros;\n    {}return "
      "zeros;\n  }}",
      quantization ? "for (int l = 0; l < kLanes; ++l) zeros.put(l, bit_cast<Element>(u8(input_zero)));\n    "
                   : ""));
  writer.member(fmt::format(
      "DEVICE float input_value(const Packed<Element, kLanes>& stored, int l) const {{ return {}; }}",
      quantization ? "stored.centred(l, float(input_zero))" : "widen(stored.get(l))"));
}

KernelCall write_depthwise(const std::shared_ptr<const ConvProblem>& shared, const Patch& patch,
                           Storage& storage) {
  const ConvProblem& problem = *shared;
  const std::int64_t padded_channels = round_up(problem.out_channels(), patch.lanes);
  KernelWriter writer(storage, "generic/depthwise.cuh", KernelWriter::Sizes::CompiledIn);
  writer.constant("kPatchHeight", patch.height);
  writer.constant("kPatchWidth", patch.width);
  write_epilogue(writer, problem.epilogue, patch.lanes, padded_channels);
  write_direct_access(writer, problem.epilogue, patch.lanes);
  write_depthwise_geometry(writer, problem);
  write_depthwise_input(writer, problem.input);
  writer.pointer("weights", "const float",
                 storage.add_constant([=] { return pack_depthwise_weights(*shared, padded_channels); }));
  writer.divisor("channel_vectors", patch.channel_vectors(problem));
  writer.divisor("patches_x", patch.across(problem));
  writer.divisor("patches_y", patch.down(problem));
  writer.direction();
  const std::int64_t held = patch.height * patch.width +
                            std::min(problem.taps(), patch.height * problem.x.taps) +
                            inputs_read(problem.x, patch.width);
  const auto resident =
      static_cast<int>(std::max<std::int64_t>(65536 / kDepthwiseThreads / (held * patch.lanes + 48), 1));
  return writer.finish("  convolve_depthwise(p);", {ceil_div(patch.threads(problem), Dim(kDepthwiseThreads)),
                                                    kDepthwiseThreads, 0, resident});
}

}  // namespace

void write_depthwise_geometry(KernelWriter& writer, const ConvProblem& problem) {
  const Images& input = problem.input;
  auto in_elements = [&](const Dim& bytes) { return floor_div(bytes, Dim(input.element_bytes())); };
  for (const auto& [name, axis] : {std::pair('Y', &problem.y), std::pair('X', &problem.x)}) {
    writer.constant(fmt::format("kTaps{}", name), axis->taps);
    writer.constant(fmt::format("kStride{}", name), axis->stride);
    writer.constant(fmt::format("kDilation{}", name), axis->dilation);
  }
  writer.alias("Element", device_type(input.type.element));
  writer.pointer("input", "const Element", input.place);
  writer.integer("images", input.count);
  writer.integer("height", input.height);
  writer.integer("width", input.width);
  writer.integer("image_pitch", in_elements(input.image_pitch));
  writer.integer("row_pitch", in_elements(input.row_pitch));
  writer.integer("pixel_pitch", in_elements(input.pixel_pitch));
  writer.integer("pad_y", problem.y.pad_begin);
  writer.integer("pad_x", problem.x.pad_begin);
  writer.integer("out_height", problem.out_height);
  writer.integer("out_width", problem.out_width);
}

std::vector<Candidate> depthwise_candidates(const std::shared_ptr<const ConvProblem>& problem,
                                            const Storage& storage, const Target& target) {
  static constexpr Patch kPatches[] = {{4, 1, 1}, {4, 1, 2}, {4, 2, 2}, {4, 1, 4}, {4, 2, 4},
                                       {4, 4, 2}, {8, 1, 2}, {8, 2, 2}, {2, 2, 4}};
  std::vector<Candidate> candidates = tensor_core_depthwise_candidates(*problem, storage, target);
  for (const Patch& patch : kPatches) {
    const std::int64_t loads = inputs_read(problem->y, patch.height) * inputs_read(problem->x, patch.width);
    const int results = patch.lanes * patch.height * patch.width;
    // A larger patch keeps a whole filter in registers.
    const bool is_smallest = patch.height * patch.width == 1;
    if (!is_smallest && std::min(problem->taps(), patch.height * problem->x.taps) * patch.lanes > 80)
      continue;
    if (patch.lanes * problem->input.element_bytes() > kVectorBytes) continue;

    const auto threads = static_cast<double>(storage.optimum(patch.threads(*problem)));
    const auto taps = static_cast<double>(problem->taps());
    const double instructions = results * (taps + problem->epilogue.instructions()) +
                                static_cast<double>(loads * (patch.lanes + 4)) + taps * 2 + 70;
    const double cycles =
        threads * instructions / 100 / target.multiprocessors + 2 * instructions + 2 * target.load_cycles;
    candidates.push_back({.label = fmt::format("depthwise {}x{}x{}", patch.height, patch.width, patch.lanes),
                          .estimated_us = target.time_us(
                              {cycles, problem->traffic_bytes(storage, false), Work::Overlap::Some}),
                          .padded_operations = 2 * threads * results * taps,
                          .write = [=](Storage& into) { return write_depthwise(problem, patch, into); }});
  }
  return candidates;
}

}  // namespace pumice::cuda
