// The candidates of kernels/sm90/attention.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "targets/cuda/families/attention/attention.h"
#include "targets/cuda/families/wgmma/wgmma_tiling.h"

namespace pumice::cuda {
namespace {

/// The copy engine's axes for a tensor's heads. Head h lies at h / repeats % inner and h / repeats / inner.
struct HeadAxes {
  Dim repeats = 1;
  /// Sizes and strides, the innermost first. There are two.
  std::vector<std::pair<Dim, Dim>> axes;
};

std::optional<HeadAxes> head_axes_of(const MatrixView& matrix, const Storage& storage) {
  const View& view = matrix.view;
  const auto is_positive = [&](const Dim& size) { return size.lower_bound(storage.symbols) > 0; };
  const Dim& rows = view.type.shape[matrix.column_axis - 1];
  if (!is_positive(rows) || !(rows == Dim(1) || is_positive(row_pitch_of(matrix)))) return std::nullopt;
  HeadAxes heads;
  for (int axis = view.rank() - 3; axis >= 0; --axis) {
    const Dim &size = view.type.shape[axis], &stride = view.strides[axis];
    if (size == Dim(1)) continue;
    if (stride == Dim(0) && heads.axes.empty())
      heads.repeats = heads.repeats * size;
    else if (!is_positive(stride) || heads.axes.size() == 2)
      return std::nullopt;
    else
      heads.axes.emplace_back(size, stride);
  }
  heads.axes.resize(2, {1, kVectorBytes});
  return heads;
}

/// Declares fetch_NAME(), which starts to copy a box of `rows` by 64 columns.
void write_fetch(KernelWriter& writer, const std::string& name, const MatrixView& matrix, int rows) {
  const HeadAxes heads = head_axes_of(matrix, writer.storage()).value();
  const Dim& all_rows = matrix.view.type.shape[matrix.column_axis - 1];
  const Dim row_pitch = all_rows == Dim(1) ? Dim(kVectorBytes) : row_pitch_of(matrix);
  writer.tensor_map(name, matrix.view.place,
                    {.sizes = {matrix.columns(), all_rows, heads.axes[0].first, heads.axes[1].first},
                     .pitches = {row_pitch * 2, heads.axes[0].second * 2, heads.axes[1].second * 2},
                     .box = {64, rows, 1, 1},
                     .steps = {1, 1, 1, 1}});
  writer.divisor(name + "_repeats", heads.repeats);
  writer.divisor(name + "_inner", heads.axes[0].first);
  writer.member(
      fmt::format("DEVICE void fetch_{0}(u32 to, int column, int row, u32 head, Barrier& done) const {{\n"
                  "    load_box(to, {0}, column, row, head / {0}_repeats % {0}_inner, head / {0}_repeats / "
                  "{0}_inner, done);\n  }}",
                  name));
}

/// The kernel's constants of the same names.
struct WarpgroupTiling {
  int consumers = 1, key_tile = 128, query_buffers = 2, stages = 0;

  int queries() const { return 64 * consumers; }
  Dim tasks(const AttentionProblem& problem) const {
    return problem.heads * ceil_div(problem.queries, Dim(queries()));
  }
  int query_bytes(const AttentionProblem& problem) const {
    return query_buffers * queries() *
           static_cast<int>(round_up(2 * std::max(problem.key_size(), problem.value_size()), 128));
  }
  int stage_bytes(const AttentionProblem& problem) const {
    return key_tile *
           static_cast<int>(round_up(2 * problem.key_size(), 128) + round_up(2 * problem.value_size(), 128));
  }
  int shared_bytes(const AttentionProblem& problem) const {
    return query_bytes(problem) + stages * stage_bytes(problem);
  }
  /// Scores, weights and sums, and what addresses and a mask take.
  bool fits_registers(const AttentionProblem& problem) const {
    const std::int64_t registers =
        key_tile * 3 / 4 + round_up(problem.value_size(), 8) / 2 + (problem.mask && !problem.spans ? 40 : 30);
    return registers <= (consumers == 4 ? 112 : consumers == 3 ? 160 : 232);
  }
};

KernelCall write_wgmma_attention(const AttentionProblem& problem, const WarpgroupTiling& tiling,
                                 int multiprocessors, Storage& storage) {
  KernelWriter writer(storage, "sm90/attention.cuh");
  write_fetch(writer, "q", problem.q, 64);
  write_fetch(writer, "k", problem.k, tiling.key_tile);
  write_fetch(writer, "v", problem.v, tiling.key_tile);
  write_running_softmax(writer, problem);
  writer.constant("kConsumers", tiling.consumers);
  writer.constant("kKeyTile", tiling.key_tile);
  writer.constant("kQueryBuffers", tiling.query_buffers);
  writer.constant("kStages", tiling.stages);
  writer.integer("heads", problem.heads);
  writer.integer("tasks", tiling.tasks(problem));
  writer.divisor("query_tiles", ceil_div(problem.queries, Dim(tiling.queries())));
  writer.pointer("drawn", "u32", {.space = Place::Space::State, .offset = kStateCounterOffset});
  write_wgmma_instruction(writer, tiling.key_tile, problem.element(), false);
  write_wgmma_from_registers(writer, static_cast<int>(round_up(problem.value_size(), 8)), problem.element(),
                             true);
  return writer.finish("  sm90::attend(p);", {min(tiling.tasks(problem), Dim(multiprocessors)),
                                              tiling.consumers == 1 ? 160 : 128 * (tiling.consumers + 1),
                                              tiling.shared_bytes(problem), 1});
}

double wgmma_attention_us(const AttentionProblem& problem, const WarpgroupTiling& tiling,
                          const Storage& storage, const Target& target) {
  // The constants are fitted to an H100.
  constexpr double kCyclesToStart = 3000, kCyclesForTask = 800, kWeighingCycles = 5, kCyclesForTile = 270;
  const auto tiles = static_cast<double>(ceil_div(storage.optimum(problem.keys), tiling.key_tile));
  const double products = 64.0 * tiling.key_tile *
                          static_cast<double>(round_up(problem.key_size(), 16) + problem.value_size()) /
                          target.wgmma_rate;
  const double weighing = tiling.key_tile * kWeighingCycles * (problem.mask && !problem.spans ? 2 : 1);
  // What a consumer waits for, the others can work through.
  const double tile = tiling.consumers * std::max(products, weighing) + weighing + kCyclesForTile;
  const auto tasks =
      static_cast<double>(ceil_div(storage.optimum(tiling.tasks(problem)), target.multiprocessors));
  return target.time_us(
      {kCyclesToStart + tasks * (kCyclesForTask + tiles * tile), problem.traffic_bytes(storage)});
}

}  // namespace

std::vector<Candidate> wgmma_attentions(const AttentionProblem& problem, const Storage& storage,
                                        const Target& target) {
  constexpr std::int64_t kWidestValues = 256, kLongestKeyTile = 208;
  constexpr int kMostStages = 4, kStaticSharedBytes = 2 * kBarrierBytes;
  if (!target.has(kWarpgroups) || problem.element_bytes() != 2 || problem.value_size() > kWidestValues)
    return {};
  for (const MatrixView* matrix : {&problem.q, &problem.k, &problem.v})
    if (!problem.lies_as_vectors(*matrix) || !head_axes_of(*matrix, storage)) return {};
  // A short sequence gets tiles that fit it, as one of 208 keys does a vision transformer's 197.
  std::set<int> key_tiles{64, 96, 128};
  for (const std::int64_t tiles : {1, 2})
    if (const std::int64_t fitted = round_up(ceil_div(storage.optimum(problem.keys), tiles), 16);
        fitted > 64 && fitted <= kLongestKeyTile)
      key_tiles.insert(static_cast<int>(fitted));
  std::vector<Candidate> candidates;
  for (const int consumers : {1, 2, 3, 4}) {
    for (const int key_tile : key_tiles) {
      WarpgroupTiling tiling{consumers, key_tile};
      const bool is_too_wide = (consumers > 1 && storage.most(problem.queries) <= tiling.queries() - 64) ||
                               (key_tile > 64 && storage.most(problem.keys) <= key_tile - 32);
      if (!tiling.fits_registers(problem) || is_too_wide) continue;
      const auto stages = [&] {
        return (target.shared_bytes - kStaticSharedBytes - tiling.query_bytes(problem)) /
               tiling.stage_bytes(problem);
      };
      if (stages() < 2) tiling.query_buffers = 1;
      if (stages() < 2) continue;
      tiling.stages = std::min(stages(), kMostStages);
      // What a block with one task leaves unused lets the kernels before and after run beside it.
      if (storage.most(tiling.tasks(problem)) <= target.multiprocessors) {
        tiling.stages = static_cast<int>(
            std::clamp<std::int64_t>(ceil_div(storage.most(problem.keys), key_tile), 1, tiling.stages));
      }
      candidates.push_back({.label = fmt::format("wgmma attention {}x{}", tiling.queries(), key_tile),
                            .estimated_us = wgmma_attention_us(problem, tiling, storage, target),
                            .write = [=, blocks = target.multiprocessors](Storage& into) {
                              return write_wgmma_attention(problem, tiling, blocks, into);
                            }});
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
