#include "targets/cuda/jit/kernel_timer.h"

#include <algorithm>
#include <cmath>

#include "targets/cuda/parallel.h"

namespace pumice::cuda {
namespace {

constexpr std::int64_t kPatternBytes = 4 << 20;

/// Like activations after a ReLU. A GPU's clock depends on its data, so zeros would flatter some kernels.
Tensor activation_pattern(DataType type) {
  std::vector<float> values(kPatternBytes / size_of(type));
  std::uint32_t state = 1;
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = std::max(0.0F, static_cast<float>(state >> 8) / (1 << 23) - 1) * (is_float(type) ? 1.0F : 100.0F);
  }
  return float_tensor({std::ssize(values)}, values).cast(type);
}

}  // namespace

KernelTimer::KernelTimer(const Gpu& gpu, int target, const Storage& storage)
    : gpu_(gpu),
      target_(target),
      storage_(storage),
      stream_(gpu),
      state_(gpu, kStateBytes, "the buffers for timing kernels") {
  for (const Symbol& symbol : storage.symbols) symbols_.push_back(symbol.opt);
  stream_.fill(state_.address(), 0, kStateBytes);
}

const LoadedKernel& KernelTimer::loaded(const KernelCall& call, const Kernel& kernel) {
  const std::string key = call.source + std::to_string(call.launch.shared_bytes);
  return kernels_.try_emplace(key, gpu_, kernel, target_, call.launch.shared_bytes).first->second;
}

DeviceMemory KernelTimer::random_buffer(const Storage::Request& request) {
  const auto [pattern, is_new] = patterns_.try_emplace(request.element);
  if (is_new) {
    pattern->second = DeviceMemory(gpu_, kPatternBytes, "the buffers for timing kernels");
    stream_.upload(pattern->second.address(), activation_pattern(request.element).bytes().data(),
                   kPatternBytes);
  }
  const std::int64_t bytes = std::max<std::int64_t>(storage_.optimum(request.bytes), 0);
  DeviceMemory memory(gpu_, bytes + kReadSlackBytes, "the buffers for timing kernels");
  for (std::int64_t at = 0; at < bytes; at += kPatternBytes)
    gpu_.driver().check(gpu_.driver().copy(memory.address() + at, pattern->second.address(),
                                           std::min(kPatternBytes, bytes - at), stream_.handle()),
                        "filling a buffer");
  return memory;
}

std::vector<double> KernelTimer::time(const std::vector<KernelCall>& calls,
                                      const std::vector<Kernel>& kernels) {
  Addresses addresses{std::vector<DevicePointer>(storage_.buffers.size()),
                      std::vector<DevicePointer>(storage_.constants.size()), state_.address()};
  std::vector<DeviceMemory> buffers;
  std::vector<int> constant_indices;
  for (const KernelCall& call : calls) {
    for (const Argument& argument : call.launch.arguments) {
      if (!argument.place) continue;
      const int index = argument.place->index;
      if (argument.place->space == Place::Space::Constant) constant_indices.push_back(index);
      if (argument.place->space == Place::Space::Buffer && addresses.buffers[index] == 0)
        addresses.buffers[index] = buffers.emplace_back(random_buffer(storage_.buffers[index])).address();
    }
  }
  std::vector<Bytes> packed(constant_indices.size());
  run_in_parallel(packed.size(), "", {},
                  [&](std::size_t i) { packed[i] = storage_.constants[constant_indices[i]](); });
  const DeviceConstants constants(gpu_, stream_, packed);
  for (std::size_t i = 0; i < packed.size(); ++i)
    addresses.constants[constant_indices[i]] = constants.addresses[i];

  // A first round finds the contenders, and more rounds, in turn, spread any drift of the clock over them.
  constexpr int kRounds = 3;
  constexpr double kContenderMargin = 1.15, kMicrosecondsInARound = 400;
  std::vector<std::vector<double>> samples(calls.size());
  double best = INFINITY;
  for (int round = 0; round <= kRounds; ++round) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (round > 0 && samples[i][0] > best * kContenderMargin) continue;
      const LoadedKernel& kernel = loaded(calls[i], kernels[i]);
      const int repeats = round == 0 ? 4 : std::clamp(static_cast<int>(kMicrosecondsInARound / best), 2, 24);
      samples[i].push_back(stream_.time_repeated(
          repeats, 3, [&] { kernel.launch(calls[i].launch, addresses, symbols_, stream_); }));
      if (round == 0) best = std::min(best, samples[i][0]);
    }
  }
  std::vector<double> times;
  for (std::vector<double>& of_one : samples) {
    std::sort(of_one.begin() + 1, of_one.end());
    times.push_back(of_one.size() == 1 ? of_one[0] : of_one[1 + kRounds / 2]);
  }
  return times;
}

}  // namespace pumice::cuda
