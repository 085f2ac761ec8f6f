// The candidates of kernels/sm80/depthwise.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/numbers.h"
#include "targets/cuda/families/depthwise/depthwise.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

/// The kernel's constants of the same names.
struct DiagonalTiling {
  int height = 1, images = 1, warps = 4;

  int width() const { return 16 / images; }
  std::int64_t rows(const ConvProblem& problem) const {
    return (height - 1) * problem.y.stride + problem.y.taps;
  }
  std::int64_t row_cells(const ConvProblem& problem) const {
    return images * round_up((width() - 1) * problem.x.stride + problem.x.taps, problem.x.stride);
  }
  int shared_bytes(const ConvProblem& problem) const {
    return static_cast<int>(rows(problem) * row_cells(problem)) * kVectorBytes * (warps | 1);
  }
  std::int64_t channel_tiles(const ConvProblem& problem) const {
    return ceil_div(problem.out_channels(), 8 * warps);
  }
  Dim across(const ConvProblem& problem) const { return ceil_div(problem.out_width, Dim(width())); }
  Dim down(const ConvProblem& problem) const { return ceil_div(problem.out_height, Dim(height)); }
  Dim blocks(const ConvProblem& problem) const {
    return ceil_div(problem.input.count, Dim(images)) * down(problem) * across(problem) *
           channel_tiles(problem);
  }
  int resident_blocks(const ConvProblem& problem, const Target& target) const {
    const std::int64_t open_rows = std::min<std::int64_t>(height, problem.y.taps) + 1;
    const std::int64_t registers =
        problem.taps() + open_rows * (4 + 2 * problem.epilogue.operand_words(2)) + 2 * problem.x.taps + 32;
    const auto by_registers = static_cast<int>(2048 / round_up(registers, 8) / 4 * 4 / warps);
    return std::min({by_registers, target.blocks_by_shared(shared_bytes(problem)),
                     target.resident_threads / 32 / warps, 16});
  }
};

/// [channel][tap], with each channel's on a 16-byte border.
Bytes pack_diagonal_weights(const ConvProblem& problem, std::int64_t padded_channels) {
  const std::int64_t taps = problem.taps(), pitch = round_up(taps, 8);
  const Tensor padded(DataType::Float32, {padded_channels, pitch});
  const auto* rows = reinterpret_cast<const float*>(problem.filter->rows().data());
  for (std::int64_t channel = 0; channel < problem.out_channels(); ++channel)
    std::copy_n(rows + channel * taps, taps, &padded.elements<float>()[channel * pitch]);
  return padded.cast(DataType::Float16).bytes();
}

KernelCall write_diagonals(const std::shared_ptr<const ConvProblem>& shared, const DiagonalTiling& tiling,
                           int resident, Storage& storage) {
  const ConvProblem& problem = *shared;
  const std::int64_t padded_channels = tiling.channel_tiles(problem) * 8 * tiling.warps;
  KernelWriter writer(storage, "sm80/depthwise.cuh", KernelWriter::Sizes::CompiledIn);
  writer.constant("kHeight", tiling.height);
  writer.constant("kImages", tiling.images);
  writer.constant("kWarps", tiling.warps);
  write_epilogue(writer, problem.epilogue, 2, padded_channels);
  write_direct_access(writer, problem.epilogue, 2);
  write_store(writer, "vector", problem.epilogue.output, 8);
  write_depthwise_geometry(writer, problem);
  writer.pointer("weights", "const Half",
                 storage.add_constant([=] { return pack_diagonal_weights(*shared, padded_channels); }));
  writer.divisor("channel_tiles", tiling.channel_tiles(problem));
  writer.divisor("tiles_across", tiling.across(problem));
  writer.divisor("tiles_down", tiling.down(problem));
  writer.direction();
  return writer.finish("  sm80::convolve_depthwise(p);",
                       {tiling.blocks(problem), 32 * tiling.warps, tiling.shared_bytes(problem), resident});
}

double diagonals_us(const ConvProblem& problem, const DiagonalTiling& tiling, int resident,
                    const Storage& storage, const Target& target) {
  // These are one warp's, in cycles of its multiprocessor.
  const auto rows = static_cast<double>(tiling.rows(problem)), taps = static_cast<double>(problem.taps());
  const double cells = rows * static_cast<double>(tiling.row_cells(problem));
  const double multiplying = tiling.height * taps * 1024 / target.tensor_rate;
  const double sharing =
      (rows * static_cast<double>(problem.x.taps) * 256 + cells * 32 + tiling.height * 768) /
      target.shared_rate;
  const double issuing =
      (tiling.height * (taps / 2 + 4 * problem.epilogue.instructions() + 14) + rows * 10 + taps + 120) / 4;
  const double busy =
      1.25 * std::max({multiplying, sharing, issuing, cells * kVectorBytes / target.async_copy_rate});
  const auto each =
      static_cast<double>(ceil_div(storage.optimum(tiling.blocks(problem)), target.multiprocessors));
  const double alone = 2.2 * target.load_cycles + 4 * std::max(multiplying, issuing);
  return target.time_us({std::hypot(each * tiling.warps * busy, std::ceil(each / resident) * alone),
                         problem.traffic_bytes(storage, false), Work::Overlap::Most});
}

bool takes_diagonals(const ConvProblem& problem) {
  constexpr std::int64_t kMostTaps = 121;
  const auto is_plain = [](const FilterAxis& axis) { return axis.stride <= 2 && axis.dilation == 1; };
  return problem.arithmetic == Arithmetic::Fp16 && problem.input.type.element == DataType::Float16 &&
         problem.epilogue.output.view.element_bytes() <= 2 && is_plain(problem.y) && is_plain(problem.x) &&
         problem.x.taps > 1 && problem.taps() <= kMostTaps;
}

}  // namespace

std::vector<Candidate> tensor_core_depthwise_candidates(const ConvProblem& given, const Storage& storage,
                                                        const Target& target) {
  if (!takes_diagonals(given)) return {};
  // Each channel is multiplied by its neighbours' zero weights.
  const auto problem = std::make_shared<ConvProblem>(given);
  problem->epilogue.exact = std::make_shared<PlainProduct>(given);

  const std::int64_t height = std::max<std::int64_t>(storage.optimum(given.out_height), 1),
                     width = storage.optimum(given.out_width);
  const bool pairs_images =
      round_up(width, 8) < round_up(width, 16) && storage.optimum(given.input.count) > 1;
  std::set<int> heights, teams;
  for (const std::int64_t most : {2, 4, 8, 16})
    heights.insert(static_cast<int>(ceil_div(height, ceil_div(height, most))));
  for (const std::int64_t most : {4, 8}) {
    const std::int64_t octets = ceil_div(given.out_channels(), 8);
    // An odd number of them would share a sector with the next block.
    teams.insert(static_cast<int>(std::min(round_up(ceil_div(octets, ceil_div(octets, most)), 2), octets)));
  }
  std::vector<Candidate> candidates;
  for (const int rows : heights) {
    for (const int warps : teams) {
      for (int images = 1; images <= (pairs_images ? 2 : 1); ++images) {
        const DiagonalTiling tiling{rows, images, warps};
        const int resident = tiling.resident_blocks(given, target);
        if (resident == 0) continue;
        candidates.push_back(
            {.label = fmt::format("mma.sync depthwise {}x{}x{}", rows, tiling.width(), 8 * warps),
             .estimated_us = diagonals_us(given, tiling, resident, storage, target),
             .padded_operations = 256.0 * static_cast<double>(storage.optimum(tiling.blocks(given)) * rows *
                                                              warps * given.taps()),
             .write = [=](Storage& into) { return write_diagonals(problem, tiling, resident, into); }});
      }
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
