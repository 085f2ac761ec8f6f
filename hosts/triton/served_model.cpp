#include "triton/served_model.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>

#include "pumice/error.h"
#include "triton/batch_axis.h"
#include "triton/conversions.h"

namespace pumice::triton {
namespace {

/// The range of an open first axis where the configuration gives none.
constexpr std::int64_t kDefaultMostRows = 32;

/// Gives the sizes that the model leaves open those of the configuration, unless an option has set them.
void take_shapes(const Config& config, Model& model) {
  BuildOptions& options = model.options();
  for (const DeclaredTensor& input : model.inputs()) {
    const std::string& name = input.name;
    if (options.shapes.contains(name) || options.min_shapes.contains(name) ||
        options.max_shapes.contains(name) || options.values.contains(name))
      continue;
    const hosts::Sizes configured = config.input_shape(name).value_or(input.shape);
    hosts::Sizes shape = input.has_rank ? input.shape : configured;
    for (std::size_t axis = 0; configured.size() == shape.size() && axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = configured[axis];
    }
    if (shape.empty()) continue;
    if (std::count(shape.begin() + 1, shape.end(), -1) != 0) {
      throw Error(
          ErrorKind::BadInput, "shape-needed",
          fmt::format("the input \"{}\" is [{}], so a size is open", name, fmt::join(shape, ", ")),
          "give its dims in the configuration, or its range in the parameters min_shapes and max_shapes");
    }
    if (shape[0] < 0) {
      shape[0] = 1;
      options.min_shapes[name] = shape;
      shape[0] = config.max_batch_size() > 0 ? config.max_batch_size() : kDefaultMostRows;
    }
    options.shapes[name] = shape;
  }
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

ServedModel::ServedModel(ModelHandle* handle) : config_(handle), options_(config_.option_texts()) {
  const Engine engine = engine_for(config_.first_place());
  std::int64_t most_rows = config_.max_batch_size();
  if (config_.leaves_batching_open()) {
    if (const std::optional<std::string> reason = why_rows_cannot_join(engine)) {
      log(LogLevel::Info, "requests are not joined into batches: " + *reason);
    } else {
      most_rows = most_rows_of(engine);
    }
  } else if (most_rows > most_rows_of(engine)) {
    throw Error(ErrorKind::BadInput, "triton-config",
                fmt::format("max_batch_size is {0}, but not every input of the engine takes 1 to {0} rows",
                            most_rows),
                "lower it, or use a model whose first axis is open, or an engine built with such a range");
  }
  config_.complete(engine, most_rows);
  config_.check_against(engine);
}

Engine ServedModel::engine_for(const Place& place) {
  const std::lock_guard lock(opening_);
  if (!engines_.contains(place)) engines_.emplace(place, open(place));
  return engines_.at(place);
}

Engine ServedModel::open(const Place& place) const {
  OptionTexts texts = options_;
  const auto names = [&](std::string_view option) {
    return std::ranges::any_of(options_, [&](const auto& text) { return text.first == option; });
  };
  if (place.is_cpu && !names("device") && !names("target")) texts.emplace_back("device", "cpu");
  if (const int instances = config_.cpu_instances(); place.is_cpu && instances > 1 && !names("threads")) {
    const int threads = std::max(usable_cores() / instances, 1);
    texts.emplace_back("threads", std::to_string(threads));
    log(LogLevel::Info,
        fmt::format("each of the {} instances on the CPU has {} of its cores", instances, threads));
  }
  Model model(config_.model_file().string(), texts);
  model.run_options().gpu = place.gpu;
  model.options().notice = [](std::string_view message) { log(LogLevel::Warning, std::string(message)); };
  if (!model.is_engine()) take_shapes(config_, model);
  return model.open();
}

}  // namespace pumice::triton
