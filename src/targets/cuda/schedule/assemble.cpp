#include "targets/cuda/schedule/assemble.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/parallel.h"
#include "targets/cuda/runtime/stored_activations.h"
#include "targets/cuda/schedule/keep_counts.h"
#include "targets/cuda/schedule/lanes.h"
#include "targets/cuda/schedule/place_buffers.h"

namespace pumice::cuda {
namespace {

/// Numbers things in the order in which they are first asked for.
template <class Key>
struct Numbering {
  std::map<Key, int> numbers;
  std::vector<Key> keys;

  int of(const Key& key) {
    const auto [entry, is_new] = numbers.try_emplace(key, static_cast<int>(keys.size()));
    if (is_new) keys.push_back(key);
    return entry->second;
  }
};

bool reads_once(const Launch& launch, int buffer) {
  return std::count_if(launch.arguments.begin(), launch.arguments.end(), [&](const Argument& argument) {
           return argument.place && argument.place->space == Place::Space::Buffer &&
                  argument.place->index == buffer;
         }) == 1;
}

}  // namespace

Segment assemble(Schedule schedule, const Target& target, const BuildOptions& options,
                 const CompileKernels& compile) {
  std::vector<DeviceCount> counts = keep_counts_on_device(schedule);
  assign_lanes(schedule, target);
  Segment segment{.device = Device::Cuda,
                  .target = fmt::format("sm_{}", target.sm),
                  .decisions = std::move(schedule.decisions)};
  Code code{.sm = target.sm,
            .symbols = schedule.storage.symbols,
            .guarded = options.check_bounds,
            .inputs = schedule.inputs,
            .outputs = schedule.outputs,
            .steps = std::move(schedule.steps),
            .counts = std::move(counts)};
  Numbering<std::string> sources;
  Numbering<int> buffers, constants;
  for (auto* bindings : {&code.inputs, &code.outputs})
    for (Binding& binding : *bindings) binding.buffer = buffers.of(binding.buffer);
  for (int output = 0; output < std::ssize(code.outputs); ++output)
    if (code.updates_in_place(code.outputs[output])) segment.updated_in_place.push_back(output);
  for (DeviceCount& count : code.counts) count.buffer = buffers.of(count.buffer);
  const std::size_t bound = buffers.keys.size();

  // Steps inside a loop or a branch may find what they read still needed.
  std::vector<InPlace> in_place;
  for (const Step& step : code.steps) {
    if (step.kind != Step::Kind::Launch || code.guarded) continue;
    const KernelCall& call = schedule.jobs[step.launch.layer].call;
    if (call.in_place && reads_once(call.launch, call.in_place->first))
      in_place.emplace_back(buffers.of(call.in_place->first), buffers.of(call.in_place->second));
  }

  bool went_backwards = false;
  for_each_step(code.steps, [&](Step& step) {
    if (step.kind == Step::Kind::Launch) {
      KernelCall& call = schedule.jobs[step.launch.layer].call;
      went_backwards = call.turn_against(went_backwards);
      Launch planned = std::exchange(step.launch, std::move(call.launch));
      step.launch.layer = planned.layer;
      step.launch.lane = planned.lane;
      step.launch.awaits = std::move(planned.awaits);
      step.launch.kernel = sources.of(call.source);
      for (KernelCall& exact : call.exact) {
        exact.launch.layer = planned.layer;
        exact.launch.kernel = sources.of(exact.source);
        step.launch.exact.push_back(std::move(exact.launch));
      }
    }
    for_each_place(step, [&](Place& place) {
      if (place.space == Place::Space::Buffer) place.index = buffers.of(place.index);
      if (place.space == Place::Space::Constant) place.index = constants.of(place.index);
      if (place.space == Place::Space::State && place.offset == Dim(kStateCounterOffset))
        place.offset = kStateCounterOffset + step.launch.lane * kLaneCounterBytes;
    });
  });
  place_buffers(schedule.storage, buffers.keys, bound, in_place, code, segment);
  for (Job& job : schedule.jobs) segment.layers.push_back(std::move(job.layer));
  if (options.plan_only) return segment;

  code.kernels = compile(sources.keys);
  code.constants.resize(constants.keys.size());
  run_in_parallel(code.constants.size(), "packing weights", options.progress, [&](std::size_t i) {
    code.constants[i] = schedule.storage.constants[constants.keys[i]]();
  });
  segment.program = code.to_record();
  std::vector<StoredActivation> activations;
  for (auto& [name, view] : schedule.activations)
    if (const auto used = buffers.numbers.find(view.place.index); used != buffers.numbers.end())
      activations.push_back(
          {std::move(name), std::move(view.type), used->second, view.place.offset, std::move(view.strides)});
  store_activations(activations, segment.program);
  return segment;
}

}  // namespace pumice::cuda
