#include "targets/nvdla/compiler/assembler.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "passes/precision/wide_values.h"
#include "runtime/memory_plan.h"
#include "targets/nvdla/compiler/link_tasks.h"
#include "targets/nvdla/runtime/surfaces.h"

namespace pumice::nvdla {
namespace {

/// What weights need. It suits everything else too.
constexpr Field kBaseAlignment = 256;

View packed_view(Address address, Extent extent, Format format, Field atom_channels) {
  const Field atom = atom_channels * element_bytes(format.precision);
  return {address, extent, format, atom_channels, atom, extent.width * atom, extent.pixels() * atom};
}

}  // namespace

std::int16_t stored_bits(double real, const Format& format) {
  if (!format.is_integer())
    return static_cast<std::int16_t>(
        float_to_half(static_cast<float>(std::clamp<double>(real, -kLargestHalf, kLargestHalf))));
  const double most = format.precision == Precision::Int8 ? 127 : 32767;
  const double steps = std::isnan(real) ? 0 : std::rint(real / format.scale);
  return static_cast<std::int16_t>(std::clamp(steps + format.zero_point, -most - 1, most));
}

Assembler::Assembler(const Hardware& hardware, bool is_trial) : hardware_(hardware), is_trial_(is_trial) {}

View Assembler::add_buffer(Extent extent, Format format, bool is_bound) {
  const View view =
      packed_view({std::ssize(buffers_), 0}, extent, format, hardware_.atom_elements(format.precision));
  buffers_.push_back({view.surfaces() * view.surface_stride, is_bound});
  return view;
}

View Assembler::scratch(Extent extent, Format format) { return add_buffer(extent, format, false); }

BoundTensor Assembler::bound_tensor(std::string name, const View& view) const {
  return {.name = std::move(name),
          .memory = view.address.memory,
          .precision = view.format.precision,
          .channels = view.extent.channels,
          .height = view.extent.height,
          .width = view.extent.width,
          .line_stride = view.line_stride,
          .surface_stride = view.surface_stride,
          .pixel_format = hardware_.atom_bytes == 8 ? kSmallAtomFormat : kFeatureFormat};
}

View Assembler::bind_input(std::string name, Extent extent, Format format) {
  const View view = add_buffer(extent, format, true);
  inputs_.push_back(bound_tensor(std::move(name), view));
  return view;
}

View Assembler::bind_image(std::string name, Extent extent, Format format) {
  constexpr Field kLineAlignment = 32;
  extent.channels = kPixelComponents;
  View view = packed_view({std::ssize(buffers_), 0}, extent, format, kPixelComponents);
  view.line_stride = round_up(view.line_stride, kLineAlignment);
  view.surface_stride = view.line_stride * extent.height;
  buffers_.push_back({view.surface_stride, true});
  inputs_.push_back(bound_tensor(std::move(name), view));
  inputs_.back().pixel_format = image_format(format.precision);
  return view;
}

View Assembler::bind_output(std::string name, Extent extent, Format format) {
  const View view = add_buffer(extent, format, true);
  outputs_.push_back(bound_tensor(std::move(name), view));
  return view;
}

Address Assembler::constant(std::span<const std::byte> bytes) {
  if (is_trial_) return {0, 0};
  const std::size_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  for (auto [known, end] = constant_offsets_.equal_range(hash); known != end; ++known)
    if (known->second + bytes.size() <= constants_.size() &&
        std::memcmp(&constants_[known->second], bytes.data(), bytes.size()) == 0)
      return {0, known->second};
  const Field offset = std::ssize(constants_);
  constants_.insert(constants_.end(), bytes.begin(), bytes.end());
  constants_.resize(round_up(std::ssize(constants_), kBaseAlignment));
  constant_offsets_.emplace(hash, offset);
  return {0, offset};
}

View Assembler::constant(std::span<const double> reals, Extent extent, Format format, Precision layout) {
  View view = packed_view({0, 0}, extent, format, hardware_.atom_elements(layout));
  if (is_trial_) return view;
  const Field size = element_bytes(format.precision);
  std::vector<std::byte> bytes(view.surfaces() * view.surface_stride);
  for (Field channel = 0; channel < extent.channels; ++channel) {
    const Field lane =
        channel / view.atom_channels * view.surface_stride + channel % view.atom_channels * size;
    for (Field pixel = 0; pixel < extent.pixels(); ++pixel) {
      const std::int16_t bits = stored_bits(reals[channel * extent.pixels() + pixel], format);
      std::memcpy(&bytes[lane + pixel * view.atom_bytes], &bits, size);
    }
  }
  view.address = constant(bytes);
  return view;
}

Field Assembler::add_lut(const Lut& lut) {
  luts_.push_back(lut);
  return std::ssize(luts_) - 1;
}

void Assembler::quietly(const std::function<void()>& work) {
  std::vector<Decision> earlier = take_notes();
  work();
  notes_ = std::move(earlier);
}

Assembly Assembler::finish() && {
  std::vector<BufferLife> lives(buffers_.size(), {.first = -1});
  for (int index = 0; index < std::ssize(operations_); ++index) {
    for_each_access(operations_[index], [&](Cube& cube, bool /*writes*/) {
      if (cube.address.memory == 0 || buffers_[cube.address.memory].is_bound) return;
      BufferLife& life = lives[cube.address.memory];
      life = {buffers_[cube.address.memory].bytes, life.first < 0 ? index : life.first,
              completed_with(operations_, index)};
    });
  }
  for (BufferLife& life : lives) life.first = std::max(life.first, 0);
  const MemoryPlan plan = plan_memory(lives, kBaseAlignment);

  Assembly assembly{.arena_bytes = plan.arena_bytes,
                    .live_bytes = plan.live_bytes,
                    .constant_bytes = std::ssize(constants_)};
  Loadable& loadable = assembly.loadable;
  const auto add_memory = [&](Field bytes) {
    if (bytes > 0) loadable.memory.push_back({.size = bytes});
    return bytes > 0 ? std::ssize(loadable.memory) - 1 : -1;
  };
  std::vector<Placement> placements{{{add_memory(assembly.constant_bytes), 0}, assembly.constant_bytes}};
  if (!constants_.empty()) {
    const auto pool = std::make_shared<std::vector<std::byte>>(std::move(constants_));
    loadable.memory[0].contents.push_back({0, Bytes(pool->data(), pool->size(), pool)});
  }
  const Field arena = add_memory(plan.arena_bytes);
  for (std::size_t i = 1; i < buffers_.size(); ++i)
    placements.push_back(buffers_[i].is_bound
                             ? Placement{{add_memory(buffers_[i].bytes), 0}, buffers_[i].bytes}
                             : Placement{{arena, plan.offsets[i]}, lives[i].bytes});
  loadable.inputs = std::move(inputs_);
  loadable.outputs = std::move(outputs_);
  for (auto* tensors : {&loadable.inputs, &loadable.outputs})
    for (BoundTensor& tensor : *tensors) tensor.memory = placements[tensor.memory].address.memory;
  for (const Placement& placement : placements) assembly.buffers.push_back(placement.address);
  loadable.tasks = link_tasks(std::move(operations_), luts_, placements);
  return assembly;
}

}  // namespace pumice::nvdla
