#include "targets/cuda/runtime/launch.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/errors.h"

namespace pumice::cuda {
namespace {

constexpr int kMaxDynamicSharedBytes = 8;  // CUfunction_attribute
constexpr int kFirstDriverWithEarlyStartInGraphs = 12030;

/// A kernel's arguments, laid out as its compiler lays out the structure.
class ParameterBlock {
 public:
  void* reserve(std::size_t bytes, std::size_t alignment) {
    const std::size_t start = (size_ + alignment - 1) / alignment * alignment;
    size_ = start + bytes;
    ensure(size_ <= sizeof data_, "a kernel's arguments fit 4 KB");
    return data_ + start;
  }
  template <class T>
  void put(T value) {
    std::memcpy(reserve(sizeof value, sizeof value), &value, sizeof value);
  }
  void* data() { return data_; }

 private:
  alignas(64) std::byte data_[4096] = {};
  std::size_t size_ = 0;
};

// With s = ceil(log2 d) and m = floor(2^32 (2^s - d) / d) + 1, n / d = (mulhi(n, m) + n) >> s for n < 2^31.
void put_divisor(ParameterBlock& block, std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1));
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  block.put(static_cast<std::uint32_t>(divisor));
  block.put(static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1));
  block.put(shift);
}

template <class T>
std::vector<T> converted_to(const Ints& values) {
  return {values.begin(), values.end()};
}

void encode_tensor_map(const Driver& driver, const TensorMap& map, DevicePointer base, const Ints& symbols,
                       void* to) {
  constexpr int kNoInterleave = 0, kPromoteTo128Bytes = 2, kFillWithZeros = 0;
  // As TF32, the copy engine rounds the floats that wgmma would truncate.
  constexpr int kBytes = 0, kWords = 1, kTf32 = 11;
  const int type = map.element_bytes == 1 ? kBytes : map.element_bytes == 2 ? kWords : kTf32;
  const auto row_bytes = static_cast<unsigned>(map.box.at(0) * map.element_bytes);
  const int swizzle = static_cast<int>(std::bit_width(row_bytes / 32));  // 1, 2, 3 for 32, 64, 128 bytes.
  const auto sizes = converted_to<std::uint64_t>(evaluate(map.sizes, symbols));
  const auto pitches = converted_to<std::uint64_t>(evaluate(map.pitches, symbols));
  const auto box = converted_to<std::uint32_t>(map.box), steps = converted_to<std::uint32_t>(map.steps);
  const auto rank = static_cast<std::uint32_t>(sizes.size());
  const auto lower = converted_to<int>(evaluate(map.lower_corner, symbols));
  const auto upper = converted_to<int>(evaluate(map.upper_corner, symbols));
  const Status status =
      lower.empty()
          ? driver.encode_tiled(to, type, rank, base, sizes.data(), pitches.data(), box.data(), steps.data(),
                                kNoInterleave, swizzle, kPromoteTo128Bytes, kFillWithZeros)
          : driver.encode_im2col(to, type, rank, base, sizes.data(), pitches.data(), lower.data(),
                                 upper.data(), box.at(0), box.at(1), steps.data(), kNoInterleave, swizzle,
                                 kPromoteTo128Bytes, kFillWithZeros);
  driver.check(status, "describing a tensor to its copy engine");
}

void put_arguments(const Driver& driver, const Launch& launch, const Addresses& addresses,
                   const Ints& symbols, ParameterBlock& block) {
  for (const Argument& argument : launch.arguments) {
    const std::int64_t integer = argument.integer.evaluate(symbols);
    switch (argument.kind) {
      case Argument::Kind::Int32: block.put(static_cast<std::int32_t>(integer)); break;
      case Argument::Kind::Int64: block.put(integer); break;
      case Argument::Kind::Float: block.put(argument.real); break;
      case Argument::Kind::Divisor: put_divisor(block, integer); break;
      case Argument::Kind::Pointer: block.put(addresses.of(*argument.place, symbols)); break;
      case Argument::Kind::LayerNumber: block.put(launch.layer + 1); break;
      case Argument::Kind::ShowingZero: block.put(addresses.passes_infinities ? 0x1p-100F : 0.0F); break;
      case Argument::Kind::TensorMap:
        encode_tensor_map(driver, *argument.map, addresses.of(*argument.place, symbols), symbols,
                          block.reserve(128, 64));
        break;
    }
  }
}

}  // namespace

DevicePointer Addresses::of(const Place& place, const Ints& symbols) const {
  if (place.space == Place::Space::State && overflow_signs != 0 && place.offset == Dim(kStateOverflowOffset))
    return overflow_signs;
  const DevicePointer base = place.space == Place::Space::Buffer     ? buffers[place.index]
                             : place.space == Place::Space::Constant ? constants[place.index]
                                                                     : state;
  return base + place.offset.evaluate(symbols);
}

DeviceConstants::DeviceConstants(const Gpu& gpu, const Stream& stream, const std::vector<Bytes>& constants) {
  std::int64_t total = 0;
  for (const Bytes& constant : constants) {
    addresses.push_back(total);
    total += round_up(static_cast<std::int64_t>(constant.size()), kBufferAlignment);
  }
  memory = DeviceMemory(gpu, total + kReadSlackBytes, "the weights");
  for (std::size_t i = 0; i < constants.size(); ++i) {
    addresses[i] += memory.address();
    stream.upload(addresses[i], constants[i].data(), constants[i].size());
  }
  stream.wait();
}

LoadedKernel::LoadedKernel(const Gpu& gpu, const Kernel& kernel, int target, int shared_bytes)
    : driver_(&gpu.driver()),
      starts_early_(target >= 90 && driver_->version >= kFirstDriverWithEarlyStartInGraphs) {
  // A cubin also runs on later GPUs of its own major version.
  const int sm = gpu.sm();
  Handle module = nullptr;
  for (const Cubin& cubin : kernel.cubins)
    if (module == nullptr && cubin.sm / 10 == sm / 10 && cubin.sm <= sm &&
        driver_->load_module(&module, cubin.image.data()) != 0)
      module = nullptr;
  if (module == nullptr) {
    const bool has_ptx = kernel.ptx.size() > 0 && kernel.ptx.text().back() == '\0';
    if (!has_ptx || driver_->load_module(&module, kernel.ptx.data()) != 0)
      throw Error(ErrorKind::Unsupported, "engine-incompatible",
                  fmt::format("the driver of {} (sm_{}, CUDA {}.{}) does not take these kernels for sm_{}",
                              gpu.name(), sm, driver_->version / 1000, driver_->version % 1000 / 10, target),
                  "build the engine on this machine, with an NVRTC no newer than the driver");
  }
  module_ = gpu.own(module, driver_->unload_module);
  driver_->check(driver_->find_function(&function_, module, kEntryPoint), "loading a kernel");
  driver_->check(driver_->set_function_attribute(function_, kMaxDynamicSharedBytes, shared_bytes),
                 "giving a kernel its shared memory");
}

void LoadedKernel::launch(const Launch& launch, const Addresses& addresses, const Ints& symbols,
                          const Stream& stream) const {
  const std::int64_t blocks = launch.blocks.evaluate(symbols);
  if (blocks <= 0) return;

  ParameterBlock block;
  put_arguments(*driver_, launch, addresses, symbols, block);
  LaunchAttribute attributes[2] = {};
  LaunchConfig config{.grid = {static_cast<unsigned>(blocks), 1, 1},
                      .block = {static_cast<unsigned>(launch.threads), 1, 1},
                      .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                      .stream = stream.handle(),
                      .attributes = attributes};
  if (starts_early_) attributes[config.attribute_count++] = {LaunchAttribute::ProgrammaticSerialization, {1}};
  if (launch.cluster > 1)
    attributes[config.attribute_count++] = {LaunchAttribute::ClusterSize,
                                            {static_cast<unsigned>(launch.cluster), 1, 1}};
  void* parameters[] = {block.data()};
  driver_->check(driver_->launch(&config, function_, parameters, nullptr), "launching a kernel");
}

void LoadedKernel::change(const LaunchGraph& graph, Handle node, const Launch& launch,
                          const Addresses& addresses, const Ints& symbols) const {
  ParameterBlock block;
  put_arguments(*driver_, launch, addresses, symbols, block);
  void* parameters[] = {block.data()};
  const KernelNode changed{.function = function_,
                           .grid = {static_cast<unsigned>(launch.blocks.evaluate(symbols)), 1, 1},
                           .block = {static_cast<unsigned>(launch.threads), 1, 1},
                           .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                           .parameters = parameters};
  driver_->check(driver_->change_kernel_node(graph.runnable.get(), node, &changed), "changing a graph");
}

}  // namespace pumice::cuda
