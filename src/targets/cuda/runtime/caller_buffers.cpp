#include "targets/cuda/runtime/caller_buffers.h"

#include <algorithm>
#include <functional>

#include "base/errors.h"
#include "base/record.h"
#include "base/text.h"

namespace pumice::cuda {
namespace {

struct PointerFacts {
  static constexpr unsigned kHostMemory = 1, kDeviceMemory = 2;
  unsigned memory_type = 0, is_managed = 0, is_mapped = 0;
  int gpu = -1;
  DevicePointer allocation = 0, device_address = 0;

  bool is_mapped_host_memory() const {
    return is_managed == 0 && memory_type == kHostMemory && device_address != 0;
  }
  bool is_on_a_gpu() const { return is_managed != 0 || (memory_type == kDeviceMemory && is_mapped != 0); }
  bool is_reachable() const { return is_on_a_gpu() || is_mapped_host_memory(); }
};

// An address that the driver does not know is no error: it keeps the defaults.
PointerFacts facts_of(const Driver& driver, DevicePointer address) {
  using enum PointerAttribute;
  PointerFacts facts;
  const PointerAttribute asked[] = {MemoryType,    IsManaged,  IsMapped,
                                    DeviceOrdinal, RangeStart, DeviceAddress};
  void* answers[] = {&facts.memory_type, &facts.is_managed, &facts.is_mapped,
                     &facts.gpu,         &facts.allocation, &facts.device_address};
  driver.check(driver.pointer_attributes(std::size(asked), asked, answers, address), "looking up a buffer");
  return facts;
}

CallerMemory check_caller_memory(const Gpu& gpu, DevicePointer address, std::int64_t bytes,
                                 std::string_view role, const std::string& name) {
  const PointerFacts first = facts_of(gpu.driver(), address);
  if (!first.is_reachable())
    bad_input(
        "buffer-device",
        fmt::format("the {} {} is not in GPU memory or in mapped host memory, and the engine runs on GPU {}",
                    role, in_quotes(name), gpu.index()),
        "give enqueue() buffers on that GPU or pinned ones, or use run(), which takes any host memory");
  const bool is_on_host = first.is_mapped_host_memory();
  if (first.is_managed == 0 && !is_on_host && first.gpu != gpu.index())
    bad_input("buffer-device",
              fmt::format("the {} {} is on GPU {}, and the engine runs on GPU {}", role, in_quotes(name),
                          first.gpu, gpu.index()),
              fmt::format("move it to GPU {}, or open the engine on GPU {}", gpu.index(), first.gpu));

  const DevicePointer on_gpu = is_on_host ? first.device_address : address;
  const bool is_near = !is_on_host || gpu.attribute(Attribute::Integrated) != 0;
  const PointerFacts beyond = facts_of(gpu.driver(), address + bytes + kReadSlackBytes - 1);
  if (beyond.is_reachable() && beyond.allocation == first.allocation)
    return {on_gpu, is_near && on_gpu % kBufferAlignment == 0};
  if (!facts_of(gpu.driver(), address + bytes - 1).is_reachable())
    bad_input("buffer-size",
              fmt::format("the {} {} needs {} bytes, and its memory ends before that", role, in_quotes(name),
                          bytes),
              "allocate it for the shape and the type that are given with it");
  return {on_gpu, false};
}

}  // namespace

bool is_gpu_memory(const Gpu& gpu, DevicePointer address, std::size_t bytes) {
  return bytes == 0 || (facts_of(gpu.driver(), address).is_on_a_gpu() &&
                        facts_of(gpu.driver(), address + bytes - 1).is_on_a_gpu());
}

std::optional<CallerMemory> find_pinned_memory(const Gpu& gpu, const Bytes& bytes) {
  const auto address = reinterpret_cast<DevicePointer>(bytes.data());
  const PointerFacts first = facts_of(gpu.driver(), address);
  if (!first.is_mapped_host_memory()) return std::nullopt;
  const PointerFacts last = facts_of(gpu.driver(), address + bytes.size() - 1);
  if (!last.is_mapped_host_memory() || last.allocation != first.allocation) return std::nullopt;
  return check_caller_memory(gpu, address, static_cast<std::int64_t>(bytes.size()), "input", {});
}

CallerBuffers::CallerBuffers(const Gpu& gpu, const Code& code, Addresses own, std::span<void* const> inputs,
                             std::span<void* const> outputs, const Ints& symbols, bool copies_inputs)
    : addresses_(std::move(own)) {
  if (inputs.size() != code.inputs.size() || outputs.size() != code.outputs.size())
    damaged_record("its program does not take its inputs");
  const std::vector<DevicePointer> own_buffers = addresses_.buffers;
  const auto locate = [&](const Binding& binding, void* data,
                          std::string_view role) -> std::pair<Copy, bool> {
    const std::int64_t bytes = binding.type.bytes().evaluate(symbols);
    if (bytes == 0) return {};
    const auto [on_gpu, fits] = check_caller_memory(gpu, reinterpret_cast<DevicePointer>(data), bytes, role,
                                                    code.buffers[binding.buffer].name);
    return {{on_gpu, own_buffers[binding.buffer], bytes}, fits && !code.guarded};
  };
  // Inputs that are read in place must not be overwritten while the run goes on.
  std::vector<Copy> read_in_place;
  std::vector<std::size_t> updated;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (code.updates_in_place(code.inputs[i])) {
      updated.push_back(i);
    } else if (const auto [buffer, fits] = locate(code.inputs[i], inputs[i], "input");
               fits && !copies_inputs) {
      addresses_.buffers[code.inputs[i].buffer] = buffer.callers;
      read_in_place.push_back(buffer);
    } else {
      copies_in_.push_back(buffer);
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto [buffer, fits] = locate(code.outputs[i], outputs[i], "output");
    if (fits && std::ranges::none_of(read_in_place, std::bind_front(&Copy::overlaps, buffer)))
      addresses_.buffers[code.outputs[i].buffer] = buffer.callers;
    else
      copies_out_.push_back(buffer);
  }
  // An input that is updated must first lie where its output will.
  for (const std::size_t i : updated) {
    const DevicePointer place = addresses_.buffers[code.inputs[i].buffer];
    if (place == reinterpret_cast<DevicePointer>(inputs[i])) continue;
    copies_in_.push_back(locate(code.inputs[i], inputs[i], "input").first);
    copies_in_.back().own = place;
  }
}

void CallerBuffers::copy_in(const Stream& stream) const {
  for (const Copy& copy : copies_in_) stream.copy(copy.own, copy.callers, copy.bytes);
}

void CallerBuffers::copy_out(const Stream& stream) const {
  for (const Copy& copy : copies_out_) stream.copy(copy.callers, copy.own, copy.bytes);
}

}  // namespace pumice::cuda
