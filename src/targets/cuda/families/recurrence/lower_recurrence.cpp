// The ways in which kernels/sm80/recurrence.cuh may run a Loop.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "targets/cuda/families/recurrence/recurrence.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kRecurrence("gpu-recurrence",
                       "An RNN, a GRU, an LSTM or a Loop like them runs all its trips in one kernel, where "
                       "that is faster than launching each trip's "
                       "kernels from the host.");

/// The kernel's constants of the same names, and what follows from them.
struct RecurrenceTiling {
  static constexpr std::int64_t kChunkBytes = 64;

  std::int64_t blocks, units, rows, most_gates = 0;
  /// Of one block.
  std::int64_t gate_bytes, weight_bytes, shared_bytes;
  bool holds_weights;

  RecurrenceTiling(const Recurrence& recurrence, int team, const Target& target)
      : blocks(team),
        units(round_up(ceil_div(recurrence.width, blocks), 32)),
        rows(std::min<std::int64_t>(8, std::bit_floor(static_cast<unsigned>(1024 / units)))),
        gate_bytes(units * units * blocks * size_of(recurrence.element)),
        weight_bytes(gate_bytes * recurrence.gates_before()) {
    for (const NodeId product : recurrence.products)
      most_gates = std::max(most_gates, recurrence.gates_of(product));
    shared_bytes = 16 + rows * (2 * gate_bytes / units + 4 * (most_gates * units + 4));
    holds_weights = shared_bytes + weight_bytes <= target.shared_bytes;
    if (holds_weights) shared_bytes += weight_bytes;
  }

  int threads() const { return static_cast<int>(rows * units); }
  Dim grid(const Recurrence& recurrence) const { return ceil_div(recurrence.rows, Dim(rows)) * blocks; }
};

/// [block][product][chunk][gate][unit][k of the chunk], with zeros past the width.
Bytes packed_recurrent_weights(const Recurrence& recurrence, const RecurrenceTiling& tiling) {
  const std::int64_t width = recurrence.width, size = size_of(recurrence.element),
                     chunk = RecurrenceTiling::kChunkBytes / size;
  Bytes packed(tiling.blocks * tiling.weight_bytes);
  for (const NodeId product : recurrence.products) {
    const std::int64_t gates = recurrence.gates_of(product),
                       first = recurrence.gates_before(product) * tiling.gate_bytes;
    const std::byte* from =
        recurrence.body().constant(recurrence.body().node(product).inputs[1])->bytes().data();
    for (std::int64_t k = 0; k < width; ++k) {
      for (std::int64_t column = 0; column < gates * width; ++column, from += size) {
        const std::int64_t unit = column % width,
                           line = (k / chunk * gates + column / width) * tiling.units + unit % tiling.units;
        std::memcpy(packed.data() + unit / tiling.units * tiling.weight_bytes + first +
                        (line * chunk + k % chunk) * size,
                    from, size);
      }
    }
  }
  return packed;
}

KernelCall write_recurrence(const Recurrence& recurrence, const RecurrenceTiling& tiling, Storage& storage) {
  const bool is_cluster = tiling.blocks > 1;
  KernelWriter writer(storage, is_cluster ? "sm90/recurrence.cuh" : "sm80/recurrence.cuh",
                      KernelWriter::Sizes::CompiledIn);
  writer.alias("Element", device_type(recurrence.element));
  writer.constant("kWidth", recurrence.width);
  writer.constant("kBlocks", tiling.blocks);
  writer.constant("kUnits", tiling.units);
  writer.constant("kRows", tiling.rows);
  writer.constant("kMostGates", tiling.most_gates);
  writer.constant("kWeightBytes", tiling.weight_bytes);
  writer.constant("kHoldsWeights", tiling.holds_weights ? 1 : 0);
  writer.pointer("weights", "const char",
                 storage.add_constant([=] { return packed_recurrent_weights(recurrence, tiling); }));
  writer.integer("rows", recurrence.rows);
  writer.integer("trips", recurrence.loop.trips);
  const std::string body =
      fmt::format("sm80::Recurrence<Arguments, {}> r{{p}};\nr.start();\n{}r.team.finish();",
                  is_cluster ? "sm90::ClusterTeam" : "sm80::BlockTeam",
                  trips_code(writer, recurrence, tiling.gate_bytes));
  return writer.finish(body, {tiling.grid(recurrence), tiling.threads(),
                              static_cast<int>(tiling.shared_bytes), 1, static_cast<int>(tiling.blocks)});
}

double recurrence_us(const Recurrence& recurrence, const RecurrenceTiling& tiling, const Storage& storage,
                     const Target& target) {
  constexpr double kBlockSharingCycles = 300, kClusterSharingCycles = 700, kInstructionsForGate = 40;
  const auto bytes = static_cast<double>(tiling.weight_bytes);
  const double fetching = bytes / (tiling.holds_weights ? target.shared_rate : target.load_rate);
  const double multiplying = recurrence.element == DataType::Float16
                                 ? 0
                                 : bytes / 4 * static_cast<double>(tiling.rows) / target.fp32_rate;
  const double gating = kInstructionsForGate *
                        static_cast<double>(recurrence.gates_before() * tiling.threads()) / target.fp32_rate;
  const double sharing = static_cast<double>(recurrence.products.size()) *
                         (tiling.blocks > 1 ? kClusterSharingCycles : kBlockSharingCycles);
  const std::int64_t waves = ceil_div(storage.optimum(tiling.grid(recurrence)), target.multiprocessors);
  return target.time_us({.cycles = static_cast<double>(waves * storage.optimum(recurrence.loop.trips)) *
                                   (std::max(fetching, multiplying) + gating + sharing),
                         .serial_cycles = bytes / target.async_copy_rate + target.load_cycles});
}

/// Each step of the body is a launch from the host, and so are the copies of its state.
double stepping_us(const Recurrence& recurrence, double operations, const Storage& storage,
                   const Target& target) {
  constexpr double kHostLaunchUs = 3;
  // The body gives its condition first.
  const std::int64_t results = std::ssize(recurrence.body().outputs()) - 1;
  const std::int64_t launches = std::ssize(recurrence.body().order()) + 2 * results;
  const int rate = recurrence.element == DataType::Float16 ? target.tensor_rate : target.fp32_rate;
  return kHostLaunchUs * static_cast<double>(launches * storage.optimum(recurrence.loop.trips)) +
         target.microseconds(operations / rate / target.multiprocessors);
}

Layer recurrence_layer(const Lowering& lowering, const Node& node, const Recurrence& recurrence) {
  Layer layer = lowering.layer_of(node);
  layer.precision = recurrence.element == DataType::Float16 ? "fp16" : "fp32";
  layer.operations =
      2 * static_cast<double>(lowering.storage().optimum(recurrence.loop.trips * recurrence.rows)) *
      static_cast<double>(recurrence.gates_before() * recurrence.width * recurrence.width);
  for (const NodeId id : recurrence.body().order())
    for (const Source& source : recurrence.body().node(id).origin.sources)
      if (std::ranges::count(layer.nodes, source.name) == 0) layer.nodes.push_back(source.name);
  return layer;
}

}  // namespace

std::optional<Decision> lower_recurrence(Lowering& lowering, const Node& node) {
  const Target& target = lowering.target();
  const Storage& storage = lowering.storage();
  const auto recurrence = std::make_shared<Recurrence>();
  if (Obstacle obstacle = match_recurrence(lowering.graph(), node, storage, *recurrence))
    return kRecurrence.declined(std::move(*obstacle));

  std::vector<Candidate> candidates;
  for (const int blocks : {1, 2, 4, 8}) {
    if (blocks > 1 && (!target.has(kWarpgroups) || recurrence->width <= std::int64_t{16} * blocks)) break;
    const RecurrenceTiling tiling(*recurrence, blocks, target);
    candidates.push_back(
        {.label = fmt::format("recurrence {}x{}{}", tiling.blocks, tiling.units,
                              tiling.holds_weights ? " resident" : ""),
         .estimated_us = recurrence_us(*recurrence, tiling, storage, target),
         .write = [=](Storage& into) { return write_recurrence(*recurrence, tiling, into); }});
  }
  Layer layer = recurrence_layer(lowering, node, *recurrence);
  const double whole_us = std::ranges::min(candidates, {}, &Candidate::estimated_us).estimated_us;
  const double by_trip_us = stepping_us(*recurrence, layer.operations, storage, target);
  const std::string times =
      fmt::format("its trips take {:.1f} us in one kernel, and {:.1f} us launched one by one (estimated)",
                  whole_us, by_trip_us);
  if (whole_us > by_trip_us) return kRecurrence.declined(times);

  for (const ValueId input : node.inputs) recurrence->inputs.push_back(lowering.view(input));
  for (const ValueId output : node.outputs)
    recurrence->outputs.push_back(
        lowering.write(output, Layout::row_major(lowering.graph().type(output).rank())));
  layer.decisions.push_back(kRecurrence.applied(times));
  lowering.add_job(layer, candidates);
  if (candidates.size() > 1)
    lowering.set_plain([&] { lowering.add_job(std::move(layer), {candidates.front()}); });
  return std::nullopt;
}

}  // namespace pumice::cuda
