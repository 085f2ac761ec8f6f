#include "targets/cuda/plan/assemble.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "runtime/memory_plan.h"
#include "targets/cuda/parallel.h"
#include "targets/cuda/runtime/stored_activations.h"

namespace pumice::cuda {
namespace {

template <class Visit>
void for_each_place(Step& step, const Visit& visit) {
  for (Argument& argument : step.launch.arguments)
    if (argument.place) visit(*argument.place);
  if (step.number) visit(*step.number);
  if (step.condition) visit(*step.condition);
}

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

/// Marks when each buffer is used, counting steps in `clock`.
void find_lives(std::vector<Step>& steps, std::vector<BufferLife>& lives, int& clock) {
  for (Step& step : steps) {
    const int start = ++clock;
    auto touch = [&](const Place& place) {
      if (place.space != Place::Space::Buffer) return;
      BufferLife& life = lives[place.index];
      life.first = life.first == 0 ? clock : life.first, life.last = clock;
    };
    for_each_place(step, touch);
    find_lives(step.body, lives, clock);
    find_lives(step.otherwise, lives, clock);
    if (step.kind != Step::Kind::Loop) continue;
    // What a loop reads from before it must last through every trip, and what it stacks must do so too.
    for_each_step(step.body, [&](Step& inner) {
      for_each_place(inner, [&](const Place& place) {
        if (place.space != Place::Space::Buffer) return;
        BufferLife& life = lives[place.index];
        std::vector<int> symbols;
        place.offset.list_symbols(symbols);
        if (std::find(symbols.begin(), symbols.end(), step.symbol) != symbols.end())
          life.first = std::min(life.first, start);
        if (life.first <= start) life.last = clock;
      });
    });
    for_each_place(step, touch);
  }
}

/// A launch's buffer that it may read, and the one that it may write over it.
using InPlace = std::pair<int, int>;

bool reads_once(const Launch& launch, int buffer) {
  return std::count_if(launch.arguments.begin(), launch.arguments.end(), [&](const Argument& argument) {
           return argument.place && argument.place->space == Place::Space::Buffer &&
                  argument.place->index == buffer;
         }) == 1;
}

/// A result takes the memory of a residual that nothing reads later, whose lines L2 holds already. Gives the
/// buffer whose memory each one has; the others' lives are left empty.
std::vector<int> share_in_place(std::span<const InPlace> pairs, std::size_t bound,
                                std::vector<BufferLife>& lives) {
  std::vector<int> owners(lives.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const auto& [from, to] : pairs) {
    BufferLife &owner = lives[owners[from]], &result = lives[to];
    if (std::cmp_less(std::min(from, to), bound) || owners[from] == owners[to] || owner.last != result.first)
      continue;
    owner = {std::max(owner.bytes, std::exchange(result.bytes, 0)), owner.first, result.last};
    owners[to] = owners[from];
  }
  return owners;
}

/// The inputs and outputs, which are the first `bound` buffers, lie after the arena.
void place_buffers(const Storage& storage, const std::vector<int>& used, std::size_t bound,
                   std::span<const InPlace> in_place, Code& code, Segment& segment) {
  std::vector<BufferLife> lives;
  for (const int index : used) {
    const Storage::Request& request = storage.buffers[index];
    lives.push_back({std::max<std::int64_t>(storage.most(request.bytes), 0)});
    code.buffers.push_back({request.name, 0, lives.back().bytes});
  }
  int clock = 0;
  find_lives(code.steps, lives, clock);
  const std::vector<int> owners = share_in_place(in_place, bound, lives);

  const std::size_t first = code.guarded ? 0 : bound;
  const auto planned = std::span(lives).subspan(first);
  const MemoryPlan plan =
      code.guarded ? plan_guarded_memory(planned, kBufferAlignment) : plan_memory(planned, kBufferAlignment);
  for (std::size_t i = 0; i < planned.size(); ++i)
    code.buffers[first + i].offset = plan.offsets[owners[first + i] - first];
  code.buffer_bytes = round_up(plan.arena_bytes, kBufferAlignment);
  for (std::size_t i = 0; i < first; ++i) {
    code.buffers[i].offset = code.buffer_bytes;
    code.buffer_bytes += round_up(code.buffers[i].bytes, kBufferAlignment);
  }
  segment.arena_bytes = plan.arena_bytes;
  segment.live_bytes = plan.live_bytes;
}

}  // namespace

Segment assemble(Schedule schedule, const Target& target, const BuildOptions& options,
                 const CompileKernels& compile) {
  Segment segment{.device = Device::Cuda,
                  .target = fmt::format("sm_{}", target.sm),
                  .decisions = std::move(schedule.decisions)};
  Code code{.sm = target.sm,
            .symbols = schedule.storage.symbols,
            .guarded = options.check_bounds,
            .inputs = schedule.inputs,
            .outputs = schedule.outputs,
            .steps = std::move(schedule.steps)};
  Numbering<std::string> sources;
  Numbering<int> buffers, constants;
  for (auto* bindings : {&code.inputs, &code.outputs})
    for (Binding& binding : *bindings) binding.buffer = buffers.of(binding.buffer);
  const std::size_t bound = buffers.keys.size();

  // Steps inside a loop or a branch may find what they read still needed.
  std::vector<InPlace> in_place;
  for (const Step& step : code.steps) {
    if (step.kind != Step::Kind::Launch || code.guarded) continue;
    const KernelCall& call = schedule.jobs[step.launch.layer].call;
    if (call.in_place && reads_once(call.launch, call.in_place->first))
      in_place.emplace_back(buffers.of(call.in_place->first), buffers.of(call.in_place->second));
  }

  // A kernel that can do so walks its tiles against the one before, to meet the data that L2 still holds.
  bool went_backwards = false;
  for_each_step(code.steps, [&](Step& step) {
    if (step.kind == Step::Kind::Launch) {
      const int layer = step.launch.layer;
      KernelCall& call = schedule.jobs[layer].call;
      step.launch = std::move(call.launch);
      step.launch.layer = layer;
      step.launch.kernel = sources.of(call.source);
      went_backwards = call.backwards_argument && !went_backwards;
      if (went_backwards) step.launch.arguments[*call.backwards_argument].integer = 1;
    }
    for_each_place(step, [&](Place& place) {
      if (place.space == Place::Space::Buffer) place.index = buffers.of(place.index);
      if (place.space == Place::Space::Constant) place.index = constants.of(place.index);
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
