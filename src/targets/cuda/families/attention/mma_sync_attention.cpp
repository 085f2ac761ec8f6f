// The candidates of kernels/sm80/attention.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>

#include "targets/cuda/families/attention/attention.h"

namespace pumice::cuda {
namespace {

/// The kernel's constants of the same names.
struct AttentionTiling {
  int row_tiles = 1, query_warps = 4, key_tile = 64, key_warps = 1, stages = 2, splits = 1;

  int queries() const { return 16 * row_tiles * query_warps; }
  int stage_keys() const { return key_tile * key_warps; }
  int warps() const { return query_warps * key_warps; }
};

int steps_of_16(std::int64_t size) { return static_cast<int>(ceil_div(size, 16)); }

int attention_shared_bytes(const AttentionProblem& problem, const AttentionTiling& tiling) {
  const auto pitch = [&](std::int64_t size) {
    return 16 * problem.element_bytes() * steps_of_16(size) + kVectorBytes;
  };
  return tiling.queries() * pitch(std::max(problem.key_size(), problem.value_size())) +
         tiling.stages * tiling.stage_keys() * (pitch(problem.key_size()) + pitch(problem.value_size()));
}

/// Queries, sums and scores, and what addresses and conversions take.
int attention_registers(const AttentionProblem& problem, const AttentionTiling& tiling) {
  const bool only_copies = problem.lies_as_vectors(problem.q) && problem.lies_as_vectors(problem.k) &&
                           problem.lies_as_vectors(problem.v);
  const int restored = tiling.splits / tiling.key_warps * (8 * steps_of_16(problem.value_size()) + 4);
  return (tiling.splits > 1 ? std::max(restored - 40, 0) : 0) +
         tiling.row_tiles * (2 * problem.element_bytes() * steps_of_16(problem.key_size()) +
                             8 * steps_of_16(problem.value_size()) + tiling.key_tile / 2 + 4) +
         (only_copies ? 44 : 76) + (problem.mask && !problem.spans ? 16 : 0);
}

/// Each quarter of a multiprocessor has 512 registers for each lane.
int resident_attention_blocks(const AttentionProblem& problem, const AttentionTiling& tiling,
                              const Target& target) {
  constexpr int kMostWarps = 32;
  const int warps = std::min(512 / attention_registers(problem, tiling) * 4, kMostWarps);
  return std::min(warps / tiling.warps(), target.blocks_by_shared(attention_shared_bytes(problem, tiling)));
}

KernelCall write_attention(const AttentionProblem& problem, const AttentionTiling& tiling, int resident,
                           Storage& storage) {
  const Dim query_tiles = ceil_div(problem.queries, Dim(tiling.queries()));
  KernelWriter writer(storage, "sm80/attention.cuh");
  write_running_softmax(writer, problem);
  for (const auto& [name, matrix] : {std::pair("q", &problem.q), {"k", &problem.k}, {"v", &problem.v}}) {
    write_reader(writer, name, *matrix, kVectorBytes / problem.element_bytes());
    writer.constant(
        fmt::format("kCopies{:c}", std::toupper(*name)),
        problem.lies_as_vectors(*matrix) && !(problem.groups_heads && matrix == &problem.q) ? 1 : 0);
    writer.integer(fmt::format("{}_pitch", name), row_pitch_of(*matrix));
  }
  writer.constant("kRowTiles", tiling.row_tiles);
  writer.constant("kQueryWarps", tiling.query_warps);
  writer.constant("kKeyTile", tiling.key_tile);
  writer.constant("kKeyWarps", tiling.key_warps);
  writer.constant("kStages", tiling.stages);
  writer.divisor("query_tiles", query_tiles);
  writer.constant("kSplits", tiling.splits);
  const Dim blocks = problem.heads * query_tiles * tiling.splits;
  if (tiling.splits > 1) {
    const int saved_bytes = 32 * tiling.query_warps * tiling.row_tiles *
                            (2 * steps_of_16(problem.value_size()) + 1) * kVectorBytes;
    writer.pointer("arrivals", "u32", {.space = Place::Space::State, .offset = kStateCounterOffset});
    writer.pointer("partial_sums", "Words<4>", storage.add_scratch("partial sums", blocks * saved_bytes));
  }
  return writer.finish("  sm80::attend(p);",
                       {blocks, 32 * tiling.warps(), attention_shared_bytes(problem, tiling), resident});
}

double attention_us(const AttentionProblem& problem, const AttentionTiling& tiling, int resident,
                    const Storage& storage, const Target& target) {
  // The constants are fitted to an H200.
  constexpr double kCyclesToStartAWave = 3500, kSoftmaxCycles = 18;
  const std::int64_t queries = storage.optimum(problem.queries), keys = storage.optimum(problem.keys);
  const std::int64_t heads = storage.optimum(problem.heads);
  const double steps =
      (steps_of_16(problem.key_size()) + steps_of_16(problem.value_size())) * problem.element_bytes() / 2.0;
  // Of a multiprocessor, for one warp's 16 keys: products, softmax, and reads of shared memory.
  const double chunk_cycles =
      tiling.row_tiles * (steps * 4096 / target.tensor_rate + kSoftmaxCycles) + 2 * steps;
  const std::int64_t rounds = ceil_div(keys, std::int64_t{tiling.stage_keys()} * tiling.splits);
  const std::int64_t block_chunks = rounds * tiling.warps() * tiling.key_tile / 16;
  const std::int64_t blocks =
      ceil_div(heads * ceil_div(queries, tiling.queries()) * tiling.splits, target.multiprocessors);
  const double fetching =
      static_cast<double>(rounds * tiling.stage_keys() * (problem.key_size() + problem.value_size()) *
                          problem.k.view.element_bytes()) /
      target.async_copy_rate;
  const double cycles =
      static_cast<double>(ceil_div(blocks, resident)) * kCyclesToStartAWave +
      static_cast<double>(blocks) * std::max(static_cast<double>(block_chunks) * chunk_cycles, fetching) +
      (tiling.splits > 1 ? 3 * target.load_cycles : 0);
  return target.time_us({cycles, problem.traffic_bytes(storage)});
}

/// Where a few queries' heads share their keys and values, they are the rows of one head.
AttentionProblem with_heads_grouped(AttentionProblem problem, const Storage& storage) {
  constexpr std::int64_t kRowsOfATile = 16;
  const View &keys = problem.k.view, &values = problem.v.view;
  const int axis = keys.rank() - 3;
  const Dim group = keys.type.shape[axis];
  if (keys.strides[axis] != Dim(0) || values.rank() != keys.rank() || values.strides[axis] != Dim(0) ||
      values.type.shape[axis] != group || !group.is_static() || group.value() < 2 ||
      storage.optimum(problem.queries) >= kRowsOfATile)
    return problem;
  for (MatrixView* matrix : {&problem.k, &problem.v})
    *matrix = {piece_of(matrix->view, axis, 0, 1), axis + 2};
  problem.heads = product(std::span(problem.k.view.type.shape).first(axis));
  problem.queries = problem.queries * group;
  problem.groups_heads = true;
  return problem;
}

std::vector<AttentionTiling> attention_tilings(const AttentionProblem& problem, const Storage& storage,
                                               const Target& target) {
  const std::int64_t queries = storage.optimum(problem.queries), keys = storage.optimum(problem.keys);
  // Tiles of 32 keys fit the registers and the shared memory of every GPU, with heads of up to 128.
  std::vector<AttentionTiling> tilings{{.key_tile = 32}, {}};
  if (std::max(problem.key_size(), problem.value_size()) * problem.element_bytes() > 128)
    tilings.push_back({.key_tile = 16});
  if (queries > 64) tilings.push_back({.row_tiles = 2});
  if (keys > 64) {
    AttentionTiling split{.query_warps = queries > 16 ? 2 : 1, .key_warps = keys > 128 ? 4 : 2};
    if (storage.most(problem.keys) <= split.stage_keys()) split.stages = 1;
    tilings.push_back(split);
  }
  const Dim tiles = problem.heads * ceil_div(problem.queries, Dim(16));
  for (const int splits : {4, 8, 16}) {
    if (queries > 16 || storage.most(tiles) > kStateCounters || keys < std::int64_t{48} * splits ||
        storage.optimum(tiles) * splits > std::int64_t{2} * target.multiprocessors ||
        storage.depends_on_data(tiles))
      break;
    tilings.push_back({.query_warps = 1,
                       .key_tile = keys > std::int64_t{64} * splits ? 32 : 16,
                       .key_warps = 4,
                       .splits = splits});
  }
  return tilings;
}

}  // namespace

std::vector<Candidate> mma_sync_attentions(const AttentionProblem& given, const Storage& storage,
                                           const Target& target) {
  constexpr int kMostRegisters = 255;
  std::vector<AttentionProblem> forms{given};
  if (AttentionProblem grouped = with_heads_grouped(given, storage); grouped.groups_heads)
    forms.push_back(std::move(grouped));
  std::vector<Candidate> candidates;
  for (const AttentionProblem& problem : forms) {
    for (const AttentionTiling& tiling : attention_tilings(problem, storage, target)) {
      const int resident = resident_attention_blocks(problem, tiling, target);
      if (resident == 0 || attention_registers(problem, tiling) > kMostRegisters) continue;
      const int parts = tiling.key_warps * tiling.splits;
      candidates.push_back(
          {.label = fmt::format("mma.sync attention {}x{} by {}{}{}", tiling.queries(), tiling.key_tile,
                                16 * tiling.row_tiles, parts > 1 ? fmt::format(" split {}", parts) : "",
                                problem.groups_heads ? " grouped" : ""),
           .estimated_us = attention_us(problem, tiling, resident, storage, target),
           .write = [=](Storage& to) { return write_attention(problem, tiling, resident, to); }});
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
