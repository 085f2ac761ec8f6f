#include "targets/cuda/select/workbench.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "targets/cuda/codegen/matrix_access.h"

namespace pumice::cuda {
namespace {

constexpr std::int64_t kPatternBytes = 4 << 20;
constexpr std::string_view kPurpose = "the buffers for timing kernels";
constexpr int kComparingBlocks = 256, kComparingThreads = 256;

}  // namespace

Tensor activation_pattern(DataType type, std::int64_t count) {
  std::vector<float> values(count);
  const float largest = is_float(type) ? 1 : 100;
  std::uint32_t state = 1;
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = std::max(0.0F, static_cast<float>(state >> 8) / (1 << 23) - 1) * largest;
  }
  return float_tensor({count}, values).cast(type);
}

Workbench::Workbench(const TuningGpu& on, Storage& storage)
    : on_(on), storage_(storage), stream_(on.gpu), state_(on.gpu, kStateBytes, kPurpose) {
  for (const Symbol& symbol : storage.symbols) symbols_.push_back(symbol.opt);
  stream_.fill(state_.address(), 0, kStateBytes);
}

std::string Workbench::key_of(std::span<const Sequence> sequences) const {
  std::string key = on_.identity;
  const auto add = [&](const Dim& dim) { key += fmt::format(" {}", storage_.optimum(dim)); };
  for (const Sequence& sequence : sequences) {
    for (const KernelCall& call : sequence) {
      key += call.source;
      add(call.launch.blocks);
      add(call.launch.shared_bytes);
      for (const Argument& argument : call.launch.arguments) {
        add(argument.integer);
        if (!argument.map) continue;
        std::ranges::for_each(argument.map->sizes, add);
        std::ranges::for_each(argument.map->pitches, add);
      }
    }
    key += ";";
  }
  return key;
}

void Workbench::compile(const std::vector<const Sequence*>& sequences) const {
  std::vector<std::string> sources;
  for (const Sequence* sequence : sequences)
    for (const KernelCall& call : *sequence) sources.push_back(call.source);
  on_.compile(sources);
}

const LoadedKernel& Workbench::loaded(const KernelCall& call) {
  const std::string key = call.source + std::to_string(call.launch.shared_bytes);
  if (const auto known = kernels_.find(key); known != kernels_.end()) return known->second;
  return kernels_
      .try_emplace(key, on_.gpu, on_.compile({call.source}).at(0), on_.target, call.launch.shared_bytes)
      .first->second;
}

void Workbench::run(std::span<const KernelCall> calls, const Addresses& addresses) {
  for (const KernelCall& call : calls) loaded(call).launch(call.launch, addresses, symbols_, stream_);
}

DeviceMemory Workbench::random_buffer(const Storage::Request& request) {
  const auto [pattern, is_new] = patterns_.try_emplace(request.element);
  if (is_new) {
    pattern->second = DeviceMemory(on_.gpu, kPatternBytes, kPurpose);
    stream_.upload(
        pattern->second.address(),
        activation_pattern(request.element, kPatternBytes / size_of(request.element)).bytes().data(),
        kPatternBytes);
  }
  const std::int64_t bytes = std::max<std::int64_t>(storage_.optimum(request.bytes), 0);
  DeviceMemory memory(on_.gpu, bytes + kReadSlackBytes, kPurpose);
  for (std::int64_t at = 0; at < bytes; at += kPatternBytes)
    stream_.copy(memory.address() + at, pattern->second.address(), std::min(kPatternBytes, bytes - at));
  return memory;
}

Workbench::Memory Workbench::memory_for(std::span<const Sequence> sequences) {
  Memory memory{{std::vector<DevicePointer>(storage_.buffers.size()),
                 std::vector<DevicePointer>(storage_.constants.size()), state_.address()}};
  std::vector<int> constants;
  for (const Sequence& sequence : sequences) {
    for (const KernelCall& call : sequence) {
      // A kernel cannot be loaded while a graph is being recorded.
      loaded(call);
      for (const Argument& argument : call.launch.arguments) {
        if (!argument.place) continue;
        const int index = argument.place->index;
        if (argument.place->space == Place::Space::Constant) constants.push_back(index);
        if (argument.place->space == Place::Space::Buffer && memory.addresses.buffers[index] == 0)
          memory.addresses.buffers[index] =
              memory.buffers.emplace_back(random_buffer(storage_.buffers[index])).address();
      }
    }
  }
  std::vector<Bytes> packed(constants.size());
  run_in_parallel(packed.size(), "", {},
                  [&](std::size_t i) { packed[i] = storage_.constants[constants[i]](); });
  memory.constants = DeviceConstants(on_.gpu, stream_, packed);
  for (std::size_t i = 0; i < packed.size(); ++i)
    memory.addresses.constants[constants[i]] = memory.constants.addresses[i];
  return memory;
}

std::vector<double> Workbench::time(std::span<const Sequence> sequences) {
  const Memory memory = memory_for(sequences);
  // A first round finds the contenders, and more rounds, in turn, spread any drift of the clock over them.
  constexpr int kRounds = 3;
  constexpr double kContenderMargin = 1.15, kHopelessMargin = 2, kMicrosecondsInARound = 400;
  std::vector<std::vector<double>> samples(sequences.size());
  double best = INFINITY;
  for (int round = 0; round <= kRounds; ++round) {
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      // Other work on the GPU can spoil a first time, so only a hopeless one is not tried again.
      const double margin = round == 1 ? kHopelessMargin : kContenderMargin;
      if (round > 0 && std::ranges::min(samples[i]) > best * margin) continue;
      const int repeats = round == 0 ? 4 : std::clamp(static_cast<int>(kMicrosecondsInARound / best), 2, 24);
      samples[i].push_back(stream_.time_repeated(repeats, 3, [&] { run(sequences[i], memory.addresses); }));
      if (round == 0) best = std::min(best, samples[i][0]);
    }
  }
  std::vector<double> times;
  for (std::vector<double>& of_one : samples) {
    std::sort(of_one.begin() + 1, of_one.end());
    times.push_back(of_one.size() <= kRounds ? std::ranges::min(of_one) : of_one[1 + kRounds / 2]);
  }
  return times;
}

// Its buffers are the tested result's, the plain one's and the report.
KernelCall Workbench::comparison(const View& result, float limit) const {
  // Codes are compared as they are, so that layers share this kernel.
  View view = transposed(result, layout_of(result, storage_.symbols).order);
  view.type.quantization.reset();
  Storage own{.symbols = storage_.symbols, .buffers = std::vector<Storage::Request>(3)};
  KernelWriter writer(own, "generic/compare.cuh");
  writer.constant("kThreads", kComparingThreads);
  int buffer = 0;
  for (const char* name : {"tested", "plain"}) {
    view.place.index = buffer++;
    write_reader(writer, name, {view, view.rank() - 1});
  }
  writer.pointer("report", "float", {.index = buffer});
  writer.integer("count", view.type.count());
  writer.integer("columns", view.type.shape.back());
  writer.real("limit", limit);
  // A sum may round to either of two FP8 codes, which are up to an eighth apart.
  writer.real("step", view.type.element == DataType::Float8 ? 0.125F : 0);
  return writer.finish(
      "  compare(p);",
      {min(ceil_div(view.type.count(), Dim(kComparingThreads)), Dim(kComparingBlocks)), kComparingThreads});
}

double Workbench::stray_share(const Sequence& tested, const Sequence& plain,
                              const std::vector<NamedView>& results) {
  // FP16 and TF32 err by a thousandth in each layer, and a code may round either way.
  constexpr float kShareOfLargest = 0.02F;
  const Memory of_tested = memory_for({&tested, 1}), of_plain = memory_for({&plain, 1});
  run(tested, of_tested.addresses);
  run(plain, of_plain.addresses);

  std::vector<std::array<float, 2>> report(kComparingBlocks * kComparingThreads);
  const std::size_t report_bytes = report.size() * sizeof report[0];
  const DeviceMemory on_device(on_.gpu, report_bytes, kPurpose);
  double worst = 0;
  for (const NamedView& named : results) {
    const View& result = named.second;
    const int buffer = result.place.index;
    // It gives the largest plain magnitude, and how many elements are further apart than `limit`.
    const auto compare = [&](float limit) {
      stream_.fill(on_device.address(), 0, report_bytes);
      run(Sequence{comparison(result, limit)},
          {{of_tested.addresses.buffers[buffer], of_plain.addresses.buffers[buffer], on_device.address()}});
      stream_.download(report.data(), on_device.address(), report_bytes);
      std::pair<float, double> all{};
      for (const auto& [largest, strays] : report) all = {std::max(all.first, largest), all.second + strays};
      return all;
    };
    constexpr float kLeastHalf = 0x1p-24F;
    const float share = kShareOfLargest + (result.type.element == DataType::Float8 ? 0.125F : 0);
    const float limit = share * compare(0).first + (is_float(result.type.element) ? 4 * kLeastHalf : 1);
    worst = std::max(worst, compare(limit).second /
                                std::max(1.0, static_cast<double>(storage_.optimum(result.type.count()))));
  }
  return worst;
}

}  // namespace pumice::cuda
