// The candidates of kernels/sm80/block_depthwise.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "targets/cuda/families/block/block_writing.h"

namespace pumice::cuda {
namespace {

/// The strip of one warp.
struct StripTiling {
  static constexpr int kWarps = 4, kStages = 4, kTableBytes = 560;
  int stride, fragments, input_steps, output_octets, chunks;

  StripTiling(const BlockShape& shape, int fragments)
      : stride(shape.stride),
        fragments(fragments),
        input_steps(shape.has_first ? (octets_of(shape.inputs) + 1) / 2 : 0),
        output_octets((octets_of(shape.outputs) + 1) / 2 * 2),
        chunks(shape.has_first ? (octets_of(shape.middle) + 1) / 2 : (octets_of(shape.middle) + 3) / 4 * 2) {}

  int height() const { return fragments * stride; }
  int width() const { return 14 / stride; }
  int rows() const { return (height() - 1) * stride + 3; }
  int input_lanes() const { return input_steps % 2 == 0 ? 8 : 4; }
  int held_steps() const { return input_steps > 0 ? input_steps : 2; }
  int wide_lanes() const { return input_steps > 0 ? 4 : 8; }
  int output_lanes() const { return output_octets % 4 == 0 ? 8 : 4; }
  int chunk_bytes() const {
    return (2 * input_steps + output_octets) * kBlockFragmentBytes + 2 * kTableBytes;
  }
  /// In one chunk.
  int products() const { return 2 * rows() * input_steps + fragments * (9 + output_octets); }
  int registers() const { return rows() * (4 * held_steps() + 4) + fragments * (4 * output_octets + 2) + 42; }
  /// With some registers to spare, which lets the compiler overlap the two octets.
  int resident_blocks() const { return std::clamp(65536 / (32 * kWarps) / (registers() + 4 * rows()), 2, 5); }
};

void pack_strip_tables(BlockPacker& packer, const BlockProblem& problem, int octet, int lanes) {
  for (const BlockLayer* layer : {&problem.first, &problem.middle})
    for (int i = 0; i < 16; ++i)
      packer.add_float(layer->bias_of(interleaved_channel(octet, i / 4 * 2 + i % 2, lanes)));
  for (int column = 0; column < 9; ++column)
    for (const int tap : {0, 2, 3, 5, 6, 8, 1, 4, 7, -1, -1, -1}) {
      const std::uint32_t bits =
          column == 8 || tap < 0 ? 0
                                 : problem.middle.weight(interleaved_channel(octet, column, lanes), 0, tap);
      packer.add_word(bits << column % 2 * 16);
    }
}

Bytes pack_strip_weights(const BlockProblem& problem, const StripTiling& tiling) {
  BlockPacker packer;
  for (int chunk = 0; chunk < tiling.chunks; ++chunk) {
    for (const int octet : {2 * chunk, 2 * chunk + 1})
      for (int step = 0; step < tiling.input_steps; ++step)
        packer.add_fragment([&](int column, int half, int k) {
          return problem.first.weight(interleaved_channel(octet, column, tiling.wide_lanes()),
                                      interleaved_channel(2 * step + half, k, tiling.input_lanes()));
        });
    for (int octet = 0; octet < tiling.output_octets; ++octet)
      packer.add_fragment([&](int column, int half, int k) {
        return problem.last.weight(interleaved_channel(octet, column, tiling.output_lanes()),
                                   interleaved_channel(2 * chunk + half, k, tiling.wide_lanes()));
      });
    for (const int octet : {2 * chunk, 2 * chunk + 1})
      pack_strip_tables(packer, problem, octet, tiling.wide_lanes());
  }
  return packer.bytes();
}

KernelCall write_strips(const std::shared_ptr<const BlockProblem>& problem, const StripTiling& tiling,
                        Storage& storage) {
  constexpr int kThreads = 32 * StripTiling::kWarps;
  const Dim tiles = problem->shape.tiles(tiling.height(), tiling.width());
  const int lanes = tiling.output_lanes();
  KernelWriter writer(storage, "sm80/block_depthwise.cuh");
  writer.constant("kThreads", kThreads);
  writer.constant("kStages", StripTiling::kStages);
  writer.constant("kInputs", problem->shape.inputs);
  writer.constant("kInputSteps", tiling.input_steps);
  writer.constant("kOutputOctets", tiling.output_octets);
  writer.constant("kChunkBytes", tiling.chunk_bytes());
  writer.constant("kBatchPixels", problem->epilogue.operand_words(lanes) <= 4 ? 2 * tiling.fragments : 2);
  write_block_common(writer, *problem, tiling.height(), tiling.width());
  writer.integer("tiles", tiles);
  writer.integer("chunks", tiling.chunks);
  writer.pointer("weights", "const Words<4>",
                 storage.add_constant([=] { return pack_strip_weights(*problem, tiling); }));
  write_epilogue(writer, problem->epilogue, lanes, std::int64_t{8} * tiling.output_octets);
  write_direct_access(writer, problem->epilogue, lanes);
  return writer.finish("  sm80::run_depthwise_block(p);",
                       {ceil_div(tiles, Dim(StripTiling::kWarps)), kThreads,
                        StripTiling::kStages * tiling.chunk_bytes(), tiling.resident_blocks()});
}

/// A block has a warp on each of a multiprocessor's four schedulers.
BlockCycles cycles_of_strips(const BlockProblem& problem, const StripTiling& tiling, double tiles,
                             const Target& target) {
  // A ReLU and its limit cost nothing beside the rounding. A thread has 8 results of a row in each chunk.
  const auto activating = [](const BlockLayer& layer) {
    return 8 * std::max(instructions_of(layer.activation) - 2, 0.0);
  };
  const double instructions = tiling.products() + 16 * tiling.rows() + 14 * tiling.fragments +
                              2 * tiling.input_steps + tiling.output_octets + 40 +
                              tiling.rows() * activating(problem.first) +
                              tiling.fragments * activating(problem.middle);
  const double chunk = instructions * 1.1 + 4 * cycles_of_mma(target) * tiling.products();
  const double ends = 60.0 * tiling.rows() * tiling.held_steps() +
                      (problem.epilogue.output.has_vectors(tiling.output_lanes()) ? 25.0 : 150.0) *
                          tiling.fragments * tiling.output_octets +
                      100;
  const double waits = tiling.input_steps == 0 ? 500 : 150;
  return {.blocks = std::ceil(tiles / StripTiling::kWarps),
          .alone = 1000 + ends + tiling.chunks * (chunk + waits),
          .busy = ends + tiling.chunks * chunk,
          .resident = tiling.resident_blocks()};
}

}  // namespace

std::vector<Candidate> depthwise_block_candidates(const std::shared_ptr<const BlockProblem>& problem,
                                                  const Storage& storage, const Target& target) {
  const BlockShape& shape = problem->shape;
  std::vector<Candidate> candidates;
  for (const int fragments : {1, 2, 3, 4, 7}) {
    const StripTiling tiling(shape, fragments);
    if (tiling.registers() > 256 || StripTiling::kStages * tiling.chunk_bytes() > target.shared_bytes) break;
    const auto tiles = static_cast<double>(storage.optimum(shape.tiles(tiling.height(), tiling.width())));
    candidates.push_back(
        {.label = fmt::format("depthwise block {}x{}", tiling.height(), tiling.width()),
         .estimated_us =
             estimate_block_us(shape, cycles_of_strips(*problem, tiling, tiles, target), storage, target),
         .padded_operations = tiles * tiling.chunks * 2 *
                              (2048.0 * (tiling.products() - 9 * fragments) + 256.0 * 9 * fragments),
         .write = [=](Storage& into) { return write_strips(problem, tiling, into); }});
    if (tiling.height() >= storage.most(shape.out_height)) break;
  }
  return candidates;
}

}  // namespace pumice::cuda
