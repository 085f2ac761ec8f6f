#include "targets/cuda/schedule/keep_counts.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace pumice::cuda {
namespace {

const Rule kDeviceCounts(
    "gpu-device-counts",
    "A size that comes from data, such as how many boxes NonMaxSuppression keeps, stays on the GPU, so the "
    "host "
    "never waits for it. Kernels that need it are launched for its bound, and read it as they start.");

/// So many blocks that find no work take about as long as launching a model's kernels one by one does.
constexpr std::int64_t kMostBlocksForBounds = 1 << 17;

/// They give what the host's do, for the expressions of Dim::text() and for a Divisor.
constexpr std::string_view kSizeFunctions = R"(
    const auto min = [](i64 a, i64 b) { return a < b ? a : b; };
    const auto max = [](i64 a, i64 b) { return a > b ? a : b; };
    const auto floor_div = [](i64 a, i64 b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); };
    const auto set_divisor = [&](auto& divisor, i64 value) {
      divisor.value = max(value, 1);
      for (divisor.shift = 0; 1ull << divisor.shift < divisor.value;) ++divisor.shift;
      divisor.multiplier = (((1ull << divisor.shift) - divisor.value) << 32) / divisor.value + 1;
    };
)";

/// The sizes of a launch that come from data.
std::vector<Dim> sizes_from_data(const Launch& launch, const Storage& storage) {
  std::vector<Dim> sizes{launch.blocks};
  for (const Argument& argument : launch.arguments) {
    sizes.push_back(argument.place ? argument.place->offset : argument.integer);
    if (!argument.map) continue;
    for (const Shape* shape : {&argument.map->sizes, &argument.map->pitches, &argument.map->lower_corner,
                               &argument.map->upper_corner})
      sizes.insert(sizes.end(), shape->begin(), shape->end());
  }
  std::erase_if(sizes, [&](const Dim& size) { return !storage.depends_on_data(size); });
  return sizes;
}

std::string size_code(const Dim& size) {
  return size.text([](int symbol) { return fmt::format("symbol{}", symbol); });
}

/// Why the kernel cannot work its own sizes out, if it cannot.
std::optional<std::string> needs_host(const KernelCall& call, const Storage& storage) {
  for (const KernelCall& exact : call.exact)
    if (std::optional<std::string> why = needs_host(exact, storage)) return why;
  const std::vector<Dim> sizes = sizes_from_data(call.launch, storage);
  if (sizes.empty()) return std::nullopt;
  const auto is_map = [](const Argument& argument) { return argument.map.has_value(); };
  if (call.launch.cluster > 1 || std::ranges::any_of(call.launch.arguments, is_map))
    return "uses Hopper's clusters or copy engine, which only the host can set up for a size";
  const auto is_real = [](const Dim& size) { return size_code(size).find("floor(") != std::string::npos; };
  if (std::ranges::any_of(sizes, is_real)) return "has a size that is computed in floats";
  if (storage.depends_on_data(call.launch.blocks) && storage.most(call.launch.blocks) > kMostBlocksForBounds)
    return fmt::format("would launch {} blocks for its bound", storage.most(call.launch.blocks));
  return std::nullopt;
}

struct KnownCount {
  Place place;
  /// The job that writes it.
  int job = 0;
};

class CountReader {
 public:
  CountReader(const Storage& storage, const std::map<int, KnownCount>& counts)
      : storage_(storage), counts_(counts) {}

  void rewrite(KernelCall& call, std::set<int>& needs) const {
    for (KernelCall& exact : call.exact) rewrite(exact, needs);
    std::vector<int> listed;
    for (const Dim& size : sizes_from_data(call.launch, storage_)) size.list_symbols(listed);
    if (listed.empty()) return;
    const std::string updates = take_over_sizes(call);

    std::string members, reads;
    for (const int symbol : std::set(listed.begin(), listed.end())) {
      if (!storage_.symbols[symbol].from_data) {
        members += fmt::format("  i64 symbol{};\n", symbol);
        call.launch.arguments.push_back({.kind = Argument::Kind::Int64, .integer = Dim::symbol(symbol)});
        continue;
      }
      const KnownCount& count = counts_.at(symbol);
      members += fmt::format("  const volatile i64* place_of_symbol{};\n", symbol);
      call.launch.arguments.push_back({.kind = Argument::Kind::Pointer, .place = count.place});
      reads += fmt::format("    const i64 symbol{0} = min(*place_of_symbol{0}, {1});\n", symbol,
                           storage_.symbols[symbol].max);
      needs.insert(count.job);
    }
    add_preparation(call, fmt::format("{}  DEVICE bool prepare() {{{}    let_next_kernel_start();\n    "
                                      "wait_for_previous_kernel();\n{}{}  }}\n",
                                      members, kSizeFunctions, reads, updates));
  }

 private:
  /// Gives the statements that work out what the host would have, and leaves the launch with no size from
  /// data.
  std::string take_over_sizes(KernelCall& call) const {
    std::string code =
        fmt::format("    if (blockIdx.x >= {}) return false;\n", size_code(call.launch.blocks));
    if (storage_.depends_on_data(call.launch.blocks)) {
      call.launch.blocks = storage_.most(call.launch.blocks);
      // Its last tiles are not those of the grid's last blocks.
      call.backwards_argument.reset();
    } else {
      code.clear();
    }
    for (std::size_t i = 0; i < call.launch.arguments.size(); ++i) {
      Argument& argument = call.launch.arguments[i];
      Dim& size = argument.place ? argument.place->offset : argument.integer;
      if (!storage_.depends_on_data(size)) continue;
      const char* statement = argument.place ? "    {0} = decltype({0})((char*){0} + {1});\n"
                              : argument.kind == Argument::Kind::Divisor ? "    set_divisor({0}, {1});\n"
                                                                         : "    {0} = {1};\n";
      code += fmt::format(fmt::runtime(statement), "this->" + call.argument_names.at(i), size_code(size));
      size = 0;
    }
    return code + "    return true;\n";
  }

  const Storage& storage_;
  const std::map<int, KnownCount>& counts_;
};

}  // namespace

std::vector<DeviceCount> keep_counts_on_device(Schedule& schedule) {
  std::map<int, KnownCount> counts;
  int last_job = 0;
  for (const Step& step : schedule.steps) {
    if (step.kind == Step::Kind::Launch) {
      last_job = step.launch.layer;
    } else if (!step.is_counted ||
               !counts.try_emplace(step.symbol, KnownCount{*step.number, last_job}).second) {
      // The host steers an If or a Loop, or checks a size that may not fit, and so waits anyway.
      return {};
    }
  }
  std::vector<int> needed;
  for (const Job& job : schedule.jobs)
    for (const Dim& size : sizes_from_data(job.call.launch, schedule.storage)) size.list_symbols(needed);
  const auto is_unknown = [&](int symbol) {
    return schedule.storage.symbols[symbol].from_data && !counts.contains(symbol);
  };
  if (counts.empty() || std::ranges::any_of(needed, is_unknown)) return {};
  for (const Job& job : schedule.jobs) {
    if (const std::optional<std::string> why = needs_host(job.call, schedule.storage)) {
      schedule.decisions.push_back(kDeviceCounts.declined(
          fmt::format("the host waits for each size from data, since {} {}", in_quotes(job.layer.name), *why),
          "pad the selection to a fixed number of rows before that layer"));
      return {};
    }
  }

  const CountReader reader(schedule.storage, counts);
  for (Job& job : schedule.jobs) reader.rewrite(job.call, job.needs);
  std::erase_if(schedule.steps, [](const Step& step) { return step.kind == Step::Kind::ReadSymbol; });
  schedule.decisions.push_back(
      kDeviceCounts.applied("its sizes from data stay on the GPU, and a run is one CUDA graph"));
  std::vector<DeviceCount> kept;
  for (const auto& [symbol, count] : counts) kept.push_back({symbol, count.place.index});
  return kept;
}

}  // namespace pumice::cuda
