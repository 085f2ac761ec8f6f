#include "runtime/variants.h"

#include <algorithm>

#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice {
namespace {

/// Each has its own kernels and packed weights.
constexpr std::size_t kMostVariants = 16;

}  // namespace

std::optional<Variants::Numbered> Variants::find_or_build(const EngineState& open,
                                                          std::span<const Ints> shapes) {
  const auto takes_them = [&](const Engine& profile) { return takes_shapes(profile.state().plan(), shapes); };
  if (takes_shapes(open.plan(), shapes) || std::ranges::any_of(open.profiles, takes_them))
    return std::nullopt;
  if (std::optional<Numbered> found = find(shapes)) return found;

  const std::lock_guard building(building_);
  if (std::optional<Numbered> found = find(shapes)) return found;
  const std::optional<Engine> built = open.refit.for_shapes(open, shapes);
  if (!built) return std::nullopt;
  const std::lock_guard looking(looking_);
  if (engines_.empty()) first_number_ = open.file.extra_plans.size() + 1;
  const std::size_t number = engines_.empty() ? first_number_ : engines_.rbegin()->first + 1;
  engines_.emplace(number, open.sharing_draws(*built));
  if (engines_.size() > kMostVariants) engines_.erase(engines_.begin());
  return Numbered{number, *built};
}

std::optional<Variants::Numbered> Variants::find(std::span<const Ints> shapes) const {
  const std::lock_guard looking(looking_);
  for (const auto& [number, engine] : engines_)
    if (takes_shapes(engine.state().plan(), shapes)) return Numbered{number, engine};
  return std::nullopt;
}

bool Variants::has_dropped(std::size_t number) const {
  const std::lock_guard looking(looking_);
  return !engines_.empty() && number >= first_number_ && !engines_.contains(number);
}

EngineFile Variants::added_to(EngineFile file) const {
  const std::lock_guard looking(looking_);
  for (const auto& [number, engine] : engines_) {
    const BuildOptions& options = engine.build_options();
    file.extra_plans.push_back(engine.state().plan());
    file.options.extra_profiles.push_back({options.shapes, options.min_shapes, options.max_shapes});
  }
  return file;
}

bool is_open(const EngineFile& engine) {
  return engine.plan && engine.has_model() && !engine.plan->segments.empty() &&
         std::ranges::count(engine.plan->segments.front().decisions, kOpenShapesRule, &Decision::rule) > 0;
}

BuildOptions options_of_plan(const EngineFile& engine) {
  BuildOptions options = options_of_profile(engine.options, 0);
  if (!is_open(engine)) return options;
  const std::vector<Symbol>& symbols = engine.plan->symbols;
  for (const Port& input : engine.plan->inputs) {
    Ints& least = options.min_shapes[input.name];
    Ints& typical = options.shapes[input.name];
    Ints& most = options.max_shapes[input.name];
    for (const Dim& size : input.type.shape) {
      least.push_back(size.lower_bound(symbols));
      typical.push_back(size.optimum(symbols));
      most.push_back(size.upper_bound(symbols));
    }
  }
  return options;
}

}  // namespace pumice
