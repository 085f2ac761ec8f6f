#include "targets/nvdla/compiler/conv_tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"

namespace pumice::nvdla {
namespace {

/// To program an operation and fill its pipeline. It only has to keep needless pieces from winning a tie.
constexpr double kOperationCycles = 300;

class TilingSearch {
 public:
  explicit TilingSearch(const ConvProblem& problem)
      : hardware_(problem.hardware),
        filter_(problem.filter),
        in_(problem.input.extent),
        out_(problem.output.extent),
        precision_(problem.input.format.precision),
        atom_channels_(problem.input.atom_channels),
        must_go_by_atoms_(problem.output.is_scattered_pixel()) {}

  std::optional<ConvTiling> run() {
    for (const Field kernels : slice_widths()) try_slices(kernels);
    for (Field kernels = atom_channels_ / 2; !best_ && kernels > 0; kernels /= 2) try_slices(kernels);
    return best_;
  }

 private:
  /// What all slices of one width come to.
  struct Slices {
    Field kernels = 0, count = 0, widest_band = 0;
    double mac_steps = 0, pixel_bytes = 0, weight_bytes = 0;
  };

  std::set<Field> slice_widths() const {
    const Field all = std::min(round_up(filter_.kernels(), atom_channels_), kLongestSide);
    std::set<Field> widths{all};
    // Slices that end where groups do read no channel twice.
    const Field group =
        std::count(filter_.first_channels.begin(), filter_.first_channels.end(), filter_.first_channels[0]);
    for (const Field least : {atom_channels_, std::lcm(atom_channels_, group)})
      for (Field width = least; width < all; width *= 2) widths.insert(width);
    return widths;
  }

  Field kernel_bytes(Field channels) const { return channels * filter_.taps() * element_bytes(precision_); }

  void try_slices(Field kernels) {
    Slices slices{.kernels = kernels};
    const Field group = hardware_.group_kernels(precision_);
    for (const Interval slice : pieces_of(filter_.kernels(), kernels)) {
      const Field band = filter_.band(slice, atom_channels_).count;
      ++slices.count;
      slices.widest_band = std::max(slices.widest_band, band);
      slices.mac_steps +=
          static_cast<double>(ceil_div(band, hardware_.atomic_channels) * ceil_div(slice.count, group));
      slices.pixel_bytes += static_cast<double>(ceil_div(band, atom_channels_) * hardware_.atom_bytes);
      slices.weight_bytes += static_cast<double>(slice.count * kernel_bytes(band));
    }
    if (slices.widest_band > kLongestSide || kernel_bytes(slices.widest_band) > kMostKernelBytes) return;
    const Field all = std::min(kernels, filter_.kernels());
    const auto banks_for = [&](Field count) {
      return hardware_.banks_for_bytes(std::min(count, all) * kernel_bytes(slices.widest_band));
    };
    // With room for two groups, one is fetched while the other is used.
    for (const Field banks : std::set{banks_for(all), banks_for(2 * group), banks_for(group)}) {
      if (banks >= hardware_.banks) continue;
      for (Field strips = 1, columns = 0; columns != 1; strips += ceil_div(strips, 4)) {
        columns = ceil_div(out_.width, strips);
        try_tiles(slices,
                  {.kernels = kernels,
                   .columns = columns,
                   .weight_banks = banks,
                   .keeps_weights = banks == banks_for(all)},
                  banks >= banks_for(2 * group));
      }
    }
  }

  void try_tiles(const Slices& slices, ConvTiling tiling, bool overlaps_fetch) {
    const Field width = std::min(filter_.x.covered(tiling.columns), in_.width);
    const Field entries = hardware_.entries_per_row(width, slices.widest_band, precision_);
    const Field room =
        std::min((hardware_.banks - tiling.weight_banks) * hardware_.bank_entries / entries, kMostInputRows);
    if (entries > kMostEntriesPerRow || room < std::min(filter_.y.span(), in_.height)) return;
    const Field most_rows =
        std::min(room >= in_.height ? out_.height : (room - filter_.y.span()) / filter_.y.stride + 1,
                 kMostOutputPixels / tiling.columns);
    const Field down = ceil_div(out_.height, most_rows), across = ceil_div(out_.width, tiling.columns);
    tiling.rows = ceil_div(out_.height, down);
    const bool has_lone_pixel = down * across > 1 && out_.height / down == 1 && out_.width / across == 1;
    if ((has_lone_pixel || must_go_by_atoms_) && tiling.kernels > atom_channels_) return;
    const Field height = std::min(filter_.y.covered(tiling.rows), in_.height);
    tiling.data_banks = hardware_.banks_for_entries(entries * height);

    const auto tiles = static_cast<double>(down * across);
    const double compute = slices.mac_steps * static_cast<double>(out_.pixels() * filter_.taps());
    const double bytes = slices.pixel_bytes * static_cast<double>(width * height) * tiles +
                         slices.weight_bytes * (tiling.keeps_weights ? 1 : tiles);
    const double memory = bytes * hardware_.clock_ghz / hardware_.dram_gb_per_s;
    tiling.cycles = std::max(compute, memory) + std::min(compute, memory) / (overlaps_fetch ? 8 : 2) +
                    kOperationCycles * tiles * static_cast<double>(slices.count);
    if (!best_ || tiling.cycles < best_->cycles) best_ = tiling;
  }

  const Hardware& hardware_;
  const Filter& filter_;
  Extent in_, out_;
  Precision precision_;
  Field atom_channels_;
  bool must_go_by_atoms_;
  std::optional<ConvTiling> best_;
};

std::string banks_text(const ConvProblem& problem, Extent input, Field kernels) {
  const Hardware& hardware = problem.hardware;
  const Precision precision = problem.input.format.precision;
  const Field entries = hardware.entries_per_row(input.width, input.channels, precision);
  const Field weights = kernels * input.channels * problem.filter.taps() * element_bytes(precision);
  return fmt::format(
      "{}x{} pixels of {} channels take {} rows of {} entries, or {} banks, and {} kernel{} {}, or {} banks; "
      "{} "
      "has {} banks of {} entries",
      input.height, input.width, input.channels, input.height, entries,
      hardware.banks_for_entries(entries * input.height), kernels, kernels == 1 ? " takes" : "s take",
      bytes_text(static_cast<double>(weights)), hardware.banks_for_bytes(weights), hardware.name,
      hardware.banks, hardware.bank_entries);
}

}  // namespace

std::optional<ConvTiling> choose_tiling(const ConvProblem& problem) { return TilingSearch(problem).run(); }

std::string whole_layer_text(const ConvProblem& problem) {
  return banks_text(
      problem, problem.input.extent,
      std::min(problem.filter.kernels(), problem.hardware.group_kernels(problem.input.format.precision)));
}

std::string least_tile_text(const ConvProblem& problem) {
  const Extent& input = problem.input.extent;
  return banks_text(problem,
                    {problem.filter.channels(), std::min(problem.filter.y.span(), input.height),
                     std::min(problem.filter.x.span(), input.width)},
                    1);
}

}  // namespace pumice::nvdla
