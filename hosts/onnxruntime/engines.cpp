#include "onnxruntime/engines.h"

#include <fmt/format.h>

#include <algorithm>

namespace pumice::ort {
namespace {

using hosts::Scattered;
using hosts::Sizes;

/// Each engine has its own copy of the weights.
constexpr std::size_t kMostEngines = 8;
/// The most elements of an input that can decide a shape.
constexpr std::size_t kSmallInput = 64;

std::size_t position_of(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw Error(ErrorKind::BadInput, "engine-mismatch",
                fmt::format("the engine has the tensor \"{}\", but its node in the model does not", name),
                "make the EPContext model again");
  }
  return found - names.begin();
}

}  // namespace

struct Engines::Built {
  Engine engine;
  /// Where the engine's inputs and outputs, and the values that it holds, are among the part's.
  std::vector<std::size_t> inputs, outputs;
  std::map<std::size_t, Tensor> values;
  bool is_open = false;
  std::optional<Shapes> last_taken;
  std::vector<hosts::Runner> idle;

  bool holds_values_of(const std::vector<Scattered>& given, void* stream) const {
    return std::ranges::all_of(values, [&](const auto& entry) {
      const Tensor value = hosts::on_host(given[entry.first], stream);
      return value.bytes().text() == entry.second.cast(value.type()).bytes().text();
    });
  }

  bool takes(const std::vector<Scattered>& given, void* stream) {
    if (!holds_values_of(given, stream)) return false;
    Shapes shapes;
    for (const std::size_t index : inputs) shapes.push_back(given[index].shape);
    if (shapes == last_taken) return true;
    try {
      engine.output_shapes(shapes);
    } catch (const Error& error) {
      if (error.id() != "shape-from-data") return false;
    }
    last_taken = std::move(shapes);
    return true;
  }
};

Engines::Engines(Model model, Reopen reopen, std::vector<std::string> inputs,
                 std::vector<std::string> outputs, Log log)
    : model_(std::move(model)),
      reopen_(std::move(reopen)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      log_(log) {
  model_.options().notice = [log](std::string_view message) { log.warn(std::string(message)); };
}

std::optional<Engine> Engines::build_ahead() {
  const BuildOptions& options = model_.options();
  const auto is_settled = [&](const DeclaredTensor& input) {
    return (input.has_rank && std::ranges::count(input.shape, -1) == 0) ||
           options.shapes.contains(input.name) || options.max_shapes.contains(input.name) ||
           options.values.contains(input.name);
  };
  if (!model_.is_engine() && !std::ranges::all_of(model_.inputs(), is_settled)) return std::nullopt;
  try {
    built_.push_front(adopt(model_.is_engine() ? model_.open() : model_.build()));
  } catch (const Error& error) {
    if (error.id() != "value-needed") throw;
    return std::nullopt;
  }
  return built_.front()->engine;
}

void Engines::run(const std::vector<Scattered>& inputs, const hosts::Runner::Destination& destination,
                  void* stream) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Built> built = find_or_build(inputs, stream);
  if (built->idle.empty()) built->idle.emplace_back(built->engine, model_.run_options().gpu);
  hosts::Runner runner = std::move(built->idle.back());
  built->idle.pop_back();
  lock.unlock();

  std::vector<Scattered> taken;
  for (const std::size_t index : built->inputs) taken.push_back(inputs[index]);
  runner.run(
      taken,
      [&](std::size_t output, const Sizes& shape) { return destination(built->outputs[output], shape); },
      stream);

  lock.lock();
  built->idle.push_back(std::move(runner));
}

std::shared_ptr<Engines::Built> Engines::adopt(const Engine& engine) const {
  auto built = std::make_shared<Built>(Built{engine});
  for (const TensorInfo& input : engine.inputs()) built->inputs.push_back(position_of(input.name, inputs_));
  for (const TensorInfo& output : engine.outputs())
    built->outputs.push_back(position_of(output.name, outputs_));
  for (const auto& [name, value] : engine.build_options().values)
    built->values[position_of(name, inputs_)] = value;
  return built;
}

// A model whose inputs were opened after its export keeps the old shapes of its inner tensors, and ONNX
// Runtime reports those. For other tensors it knows no rank, which an open engine needs.
bool Engines::mend_declarations(const std::vector<Scattered>& inputs) {
  if (!reopen_) return false;
  bool has_mended = false;
  for (const DeclaredTensor& declared : model_.inputs()) {
    const Sizes& real = inputs[position_of(declared.name, inputs_)].shape;
    Sizes shape(real.size(), -1);
    for (std::size_t axis = 0; declared.shape.size() == real.size() && axis < real.size(); ++axis)
      if (declared.shape[axis] == real[axis]) shape[axis] = real[axis];
    if (declared.has_rank && shape == declared.shape) continue;
    mended_shapes_[declared.name] = shape;
    has_mended = true;
  }
  if (!has_mended) return false;
  const BuildOptions options = model_.options();
  model_ = reopen_(mended_shapes_);
  model_.options() = options;
  return true;
}

std::shared_ptr<Engines::Built> Engines::find_or_build(const std::vector<Scattered>& inputs, void* stream) {
  // An open engine takes any shape, but may have to build for it.
  for (const bool is_open : {false, true}) {
    const auto found = std::ranges::find_if(
        built_, [&](const auto& built) { return built->is_open == is_open && built->takes(inputs, stream); });
    if (found == built_.end()) continue;
    built_.splice(built_.begin(), built_, found);
    return built_.front();
  }
  std::vector<std::string> described;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    described.push_back(fmt::format("\"{}\" [{}]", inputs_[i], fmt::join(inputs[i].shape, ", ")));
  log_.write(built_.empty() ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
             fmt::format("an engine is being built for {}; with the options min_shapes and max_shapes, one "
                         "is built as the session starts",
                         fmt::join(described, ", ")));

  if (mend_declarations(inputs)) built_.remove_if([](const auto& older) { return older->is_open; });
  // Most sessions keep one shape, so an open engine is built only once a size has changed.
  bool has_changed = false, has_open = false;
  for (const std::shared_ptr<Built>& older : built_)
    if (older->holds_values_of(inputs, stream)) (older->is_open ? has_open : has_changed) = true;
  const std::shared_ptr<Built> open =
      has_changed && !has_open && may_be_open_ ? build_open(inputs, stream) : nullptr;
  if (open) built_.push_front(open);
  if (!open || !open->takes(inputs, stream)) built_.push_front(build(inputs, false, stream));
  while (built_.size() > kMostEngines) built_.pop_back();
  return built_.front();
}

std::shared_ptr<Engines::Built> Engines::build_open(const std::vector<Scattered>& inputs, void* stream) {
  try {
    std::shared_ptr<Built> built = build(inputs, true, stream);
    built->is_open = true;
    return built;
  } catch (const Error& error) {
    log_.info("no engine can take every shape, so each gets one of its own: " + error.cause());
    may_be_open_ = false;
    return nullptr;
  }
}

std::shared_ptr<Engines::Built> Engines::build(const std::vector<Scattered>& inputs, bool is_open,
                                               void* stream) {
  BuildOptions& options = model_.options();
  options.extra_profiles.clear();
  // An input's value is fixed only once the build has asked for it, since each new value then costs a build.
  for (;; fixed_ = fixed_ == Fixed::None ? Fixed::Deciding : Fixed::AllSmall) {
    options.shapes = options.min_shapes = options.max_shapes = {};
    options.values.clear();
    for (const DeclaredTensor& declared : model_.inputs()) {
      const std::string& name = declared.name;
      const std::size_t i = position_of(name, inputs_);
      const bool is_small = inputs[i].spans[0].bytes <= kSmallInput * size_of(inputs[i].type);
      if (is_small && (fixed_ == Fixed::AllSmall || (fixed_ == Fixed::Deciding && declared.decides_shapes))) {
        options.values[name] = hosts::on_host(inputs[i], stream).clone();
        continue;
      }
      if (!is_open) options.shapes[name] = inputs[i].shape;
    }
    try {
      return adopt(model_.build());
    } catch (const Error& error) {
      if (error.id() != "value-needed" || fixed_ == Fixed::AllSmall) throw;
    }
  }
}

}  // namespace pumice::ort
