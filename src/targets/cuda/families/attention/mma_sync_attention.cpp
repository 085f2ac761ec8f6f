// The candidates of kernels/sm80/attention.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>

#include "targets/cuda/families/attention/attention.h"

namespace pumice::cuda {
namespace {

/// The kernel's constants of the same names.
struct AttentionTiling {
  int row_tiles = 1, query_warps = 4, key_tile = 64, key_warps = 1, stages = 2;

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
  return tiling.row_tiles * (2 * problem.element_bytes() * steps_of_16(problem.key_size()) +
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
    writer.constant(fmt::format("kCopies{:c}", std::toupper(*name)),
                    problem.lies_as_vectors(*matrix) ? 1 : 0);
    writer.integer(fmt::format("{}_pitch", name), row_pitch_of(*matrix));
  }
  writer.constant("kRowTiles", tiling.row_tiles);
  writer.constant("kQueryWarps", tiling.query_warps);
  writer.constant("kKeyTile", tiling.key_tile);
  writer.constant("kKeyWarps", tiling.key_warps);
  writer.constant("kStages", tiling.stages);
  writer.divisor("query_tiles", query_tiles);
  return writer.finish("  sm80::attend(p);", {problem.heads * query_tiles, 32 * tiling.warps(),
                                              attention_shared_bytes(problem, tiling), resident});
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
  const std::int64_t block_chunks =
      ceil_div(keys, tiling.stage_keys()) * tiling.warps() * tiling.key_tile / 16;
  const std::int64_t blocks = ceil_div(heads * ceil_div(queries, tiling.queries()), target.multiprocessors);
  const double cycles = static_cast<double>(ceil_div(blocks, resident)) * kCyclesToStartAWave +
                        static_cast<double>(blocks * block_chunks) * chunk_cycles;
  return target.time_us({cycles, problem.traffic_bytes(storage)});
}

std::vector<AttentionTiling> attention_tilings(const AttentionProblem& problem, const Storage& storage) {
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
  return tilings;
}

}  // namespace

std::vector<Candidate> mma_sync_attentions(const AttentionProblem& problem, const Storage& storage,
                                           const Target& target) {
  constexpr int kMostRegisters = 255;
  std::vector<Candidate> candidates;
  for (const AttentionTiling& tiling : attention_tilings(problem, storage)) {
    const int resident = resident_attention_blocks(problem, tiling, target);
    if (resident == 0 || attention_registers(problem, tiling) > kMostRegisters) continue;
    const std::string split = tiling.key_warps > 1 ? fmt::format(" split {}", tiling.key_warps) : "";
    candidates.push_back(
        {.label = fmt::format("mma.sync attention {}x{} by {}{}", tiling.queries(), tiling.key_tile,
                              16 * tiling.row_tiles, split),
         .estimated_us = attention_us(problem, tiling, resident, storage, target),
         .write = [=](Storage& to) { return write_attention(problem, tiling, resident, to); }});
  }
  return candidates;
}

}  // namespace pumice::cuda
