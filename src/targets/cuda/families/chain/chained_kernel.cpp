// The candidates of kernels/sm90/chained_product.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <cmath>

#include "targets/cuda/families/chain/resident.h"
#include "targets/cuda/families/wgmma/wgmma_tiling.h"

namespace pumice::cuda {
namespace {

/// What the three consumer warpgroups share, and what each needs besides its sums.
constexpr int kChainRegisters = 472, kWorkingRegisters = 64;

struct Chain {
  std::shared_ptr<const ConvProblem> first, second;
  WgmmaTiling head;
  /// The second product is packed as one tile of a direct kernel, with a step for each of the first's tiles.
  WgmmaTiling tail;

  int first_registers() const {
    return static_cast<int>(round_up(std::max(head.blocks * head.pixels / 2 + kWorkingRegisters, 136), 8));
  }
  bool fits_registers() const {
    return kChainRegisters - 2 * first_registers() >=
           std::max(tail.blocks * tail.pixels / 2 + kWorkingRegisters, 136);
  }
  std::int64_t shared_bytes() const {
    return head.stages * head.stage_bytes(*first) + head.output_bytes() +
           std::int64_t{tail.stages} * tail.weight_bytes();
  }
};

KernelCall write_chain(const Chain& chain, const Target& target, Storage& storage) {
  const Dim columns = chain.head.run_tiles(*chain.first), blocks = min(columns, Dim(target.multiprocessors));
  KernelWriter writer(storage, "sm90/chained_product.cuh");
  write_wgmma_arguments(writer, chain.first, chain.head);
  writer.constant("kFirstRegisters", chain.first_registers());
  writer.integer("columns", columns);
  writer.divisor("blocks", blocks);

  KernelWriter next(storage, "");
  next.pointer("weights", "const char",
               storage.add_constant([chain] { return pack_wgmma_weights(*chain.second, chain.tail); }));
  next.integer("stages", chain.tail.stages);
  next.integer("pixels", chain.second->pixels());
  write_epilogue(next, chain.second->epilogue, 2 * chain.tail.blocks, chain.tail.tile_channels());
  write_direct_access(next, chain.second->epilogue, 2 * chain.tail.blocks);
  write_wgmma_instruction(next, chain.tail.pixels, chain.second->input.type.element, false);
  writer.nest("Next", "next", next);
  return writer.finish("  sm90::convolve_twice(p);",
                       {blocks, 512, static_cast<int>(chain.shared_bytes()), 1});
}

double estimate_chain_us(const Chain& chain, const Storage& storage, const Target& target) {
  constexpr double kStartCycles = 5000, kCyclesBetweenTiles = 400;
  const ConvProblem& first = *chain.first;
  const WgmmaTiling &head = chain.head, &tail = chain.tail;
  const auto steps = static_cast<double>(head.steps(first)),
             results = static_cast<double>(head.tile_channels() * head.pixels);
  const double products = (steps * head.blocks * head.weight_row_bytes() + tail.blocks * tail.row_bytes) / 32;
  const double loaded = steps * static_cast<double>(head.stage_bytes(first)) + tail.weight_bytes() +
                        static_cast<double>(first.epilogue.operands.size()) * head.chunk_bytes();
  const double multiply = products * std::max(head.pixels / 2.0, 16 + head.pixels / 4.0);
  const double tile = std::max({multiply, loaded / target.copy_engine_rate,
                                results * (first.epilogue.instructions() + 1) / 100}) +
                      kCyclesBetweenTiles;
  const double each =
      std::ceil(static_cast<double>(storage.optimum(head.run_tiles(first))) / target.multiprocessors);
  const double cycles =
      kSlowingUnderLoad * (each * static_cast<double>(head.channel_tiles(first)) * tile + kStartCycles);
  const auto result = static_cast<double>(storage.optimum(chain.second->epilogue.output.view.type.bytes()));
  return target.time_us({cycles, first.traffic_bytes(storage, false) + result, Work::Overlap::Most});
}

}  // namespace

std::vector<Candidate> chained_candidates(const std::shared_ptr<const ConvProblem>& first,
                                          const std::shared_ptr<const ConvProblem>& second,
                                          const Storage& storage, const Target& target) {
  const View& between = first->epilogue.output.view;
  if (!can_stage_output(first->epilogue) || !first->epilogue.channel_operands.empty() ||
      !second->epilogue.operands.empty() || second->input.place != between.place ||
      wgmma_obstacle(*first, storage))
    return {};
  std::vector<Candidate> candidates;
  // A warp stores 16 channels for each block, and memory takes less than 32 bytes slowly.
  const int size = between.element_bytes(),
            least_blocks = second->epilogue.output.view.element_bytes() == 1 ? 2 : 1;
  const int tail_blocks = second->out_channels() <= 64 ? least_blocks : second->out_channels() <= 128 ? 2 : 4;
  for (const int pixels : {128, 96, 64}) {
    for (int blocks = 1; blocks * size <= 2; ++blocks) {
      // Residuals arrive in the slots, and the input in the stages; which needs more is for the tuner.
      for (const int slots : {2, 3, 4}) {
        Chain chain{first,
                    second,
                    {.blocks = blocks,
                     .pixels = pixels,
                     .chained = true,
                     .staged = true,
                     .element_bytes = first->input.element_bytes(),
                     .result_bytes = size,
                     .stages = kDeepestRing,
                     .slots = slots},
                    {.blocks = tail_blocks,
                     .pixels = pixels,
                     .row_bytes = blocks * 64 * size,
                     .element_bytes = size}};
        WgmmaTiling& head = chain.head;
        head.row_bytes = wgmma_row_bytes(*first, head);
        chain.tail.stages = chain.tail.weight_bytes() <= 8192 ? 4 : 2;
        while (head.stages > 0 && chain.shared_bytes() > target.shared_bytes - kBarrierBytes) --head.stages;
        if (head.stages < 3 || !chain.fits_registers()) continue;
        const std::string kind = fmt::format("wgmma {}x{}x{} chained {}", head.tile_channels(), pixels,
                                             head.step_channels(), chain.tail.tile_channels());
        const double depth =
            static_cast<double>(head.steps(*first) * head.step_channels() + chain.tail.tile_channels());
        candidates.push_back(
            {.label = fmt::format("{} {}+{}", kind, head.stages, slots),
             .estimated_us = estimate_chain_us(chain, storage, target) * (slots == 3 ? 1 : 1.01),
             .padded_operations = 2 * depth * static_cast<double>(storage.optimum(head.tiles(*first))) *
                                  head.tile_channels() * pixels,
             .write = [=](Storage& into) { return write_chain(chain, target, into); },
             .kind = kind});
      }
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
