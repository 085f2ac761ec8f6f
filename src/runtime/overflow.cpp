#include "runtime/overflow.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "ir/run_checks.h"

namespace pumice {
namespace {

constexpr std::size_t kMostLayersInAFix = 4;

std::vector<Tensor> with_zeros_for_holes(std::vector<Tensor> inputs) {
  for (Tensor& input : inputs) {
    if (is_all_finite(input)) continue;
    const Tensor filled = input.cast(DataType::Float64).clone();
    std::ranges::replace_if(
        filled.elements<double>(), [](double x) { return !std::isfinite(x); }, 0);
    input = filled.cast(input.type());
  }
  return inputs;
}

bool has_infinity(const Tensor& values) {
  return !is_all_finite(values) &&
         std::ranges::any_of(to_floats(values), [](float x) { return std::isinf(x); });
}

bool shows_infinities_as_nans(const Layer& layer) {
  return std::ranges::count(layer.decisions, kShownInfinitiesRule, &Decision::rule) > 0;
}

/// The first nodes of the layer and of its readers: a tensor is FP32 only if all of those are.
std::vector<std::string> nodes_to_widen(const std::vector<Layer>& layers, const std::string& name) {
  const auto found = std::ranges::find(layers, name, &Layer::name);
  if (found == layers.end()) return {name.substr(0, name.find('+'))};
  const auto is_its_result = [&](const LayerTensor& tensor) {
    return std::ranges::count(found->outputs, tensor.name, &LayerTensor::name) > 0;
  };
  std::vector<std::string> nodes;
  for (auto layer = found; layer != layers.end() && nodes.size() < kMostLayersInAFix; ++layer)
    if ((layer == found || std::ranges::any_of(layer->inputs, is_its_result)) && !layer->nodes.empty() &&
        std::ranges::count(nodes, layer->nodes.front()) == 0)
      nodes.push_back(layer->nodes.front());
  return nodes;
}

}  // namespace

std::optional<Overflow> OverflowTracer::trace(const Overflow& noticed, const std::vector<Tensor>& inputs) {
  if (noticed.is_certain) return noticed;
  const bool has_holes = !std::ranges::all_of(inputs, is_all_finite);
  const std::vector<Tensor> finite = with_zeros_for_holes(inputs);
  std::optional<Overflow> found = has_holes ? replay(finite) : noticed;
  std::optional<std::vector<Activation>> activations;
  if (found && !found->is_certain) activations = activations_on(finite);
  if (activations) found = first_overflow(engine_.layers, *activations, *found);
  has_own_infinities_ |= !found;
  return found;
}

std::optional<Overflow> OverflowTracer::trace_enqueued(const Overflow& noticed,
                                                       const std::optional<std::vector<Tensor>>& inputs) {
  if (noticed.is_certain) return noticed;
  const std::optional<Overflow> again = inputs ? replay(*inputs) : std::nullopt;
  if (!inputs || !again) return noticed;
  std::optional<Overflow> found = trace(*again, *inputs);
  if (found || !makes_nans_of_infinities()) return found;
  const std::optional<std::vector<Activation>> activations = activations_on(*inputs);
  return activations ? first_infinity_made_nan(engine_.layers, *activations) : std::nullopt;
}

bool OverflowTracer::makes_nans_of_infinities() const {
  return std::ranges::any_of(engine_.layers, shows_infinities_as_nans);
}

std::optional<Overflow> OverflowTracer::replay(const std::vector<Tensor>& inputs) {
  if (!replays_) replays_.emplace(engine_);
  replays_->run(inputs);
  return replays_->take_overflow();
}

std::optional<std::vector<Activation>> OverflowTracer::activations_on(
    const std::vector<Tensor>& inputs) const {
  try {
    const Engine readable = keeping_activations(engine_);
    PlanExecution execution(readable.state());
    execution.run(inputs);
    std::vector<Activation> activations = execution.activations();
    for (std::size_t i = 0; i < inputs.size(); ++i)
      activations.push_back({engine_.inputs[i].name, inputs[i]});
    return activations;
  } catch (const Error& error) {
    if (error.id() != "gpu-memory") throw;
    return std::nullopt;
  }
}

std::optional<Overflow> first_infinity_made_nan(const std::vector<Layer>& layers,
                                                const std::vector<Activation>& activations) {
  const auto any_holds = [&](const std::vector<LayerTensor>& tensors, bool (*holds)(const Tensor&)) {
    return std::ranges::any_of(activations, [&](const Activation& activation) {
      return std::ranges::count(tensors, activation.name, &LayerTensor::name) > 0 && holds(activation.stored);
    });
  };
  for (const Layer& layer : layers)
    if (shows_infinities_as_nans(layer) && any_holds(layer.inputs, has_infinity) &&
        !any_holds(layer.outputs, is_all_finite))
      return Overflow{layer.name, false};
  return std::nullopt;
}

std::optional<Overflow> first_overflow(const std::vector<Layer>& layers,
                                       const std::vector<Activation>& activations, const Overflow& noticed) {
  std::set<std::string_view> spoilt, infinite;
  for (const Activation& activation : activations) {
    if (is_all_finite(activation.stored)) continue;
    spoilt.insert(activation.name);
    if (has_infinity(activation.stored)) infinite.insert(activation.name);
  }
  const auto any_in = [](const std::set<std::string_view>& names, const std::vector<LayerTensor>& tensors) {
    return std::ranges::any_of(tensors,
                               [&](const LayerTensor& tensor) { return names.contains(tensor.name); });
  };
  bool has_own = false, explains_notice = false;
  for (const Layer& layer : layers) {
    const auto decided = [&](std::string_view rule) {
      return std::ranges::count(layer.decisions, rule, &Decision::rule) > 0;
    };
    const bool reads = any_in(spoilt, layer.inputs), writes = any_in(spoilt, layer.outputs);
    if (writes && !reads) {
      if (!decided(kOwnInfinitiesRule) && (!decided(kOwnNansRule) || any_in(infinite, layer.outputs)))
        return Overflow{layer.name, true};
      has_own = true;
    }
    // What lies within an If or a Loop cannot be read back, so it explains nothing.
    explains_notice |= layer.name == noticed.layer && has_own && (reads || writes);
  }
  return explains_notice ? std::nullopt : std::optional(noticed);
}

std::string overflow_text(const Overflow& overflow) {
  return overflow.is_certain
             ? fmt::format("the layer {} overflows FP16, which ends at 65504", in_quotes(overflow.layer))
             : fmt::format(
                   "the layer {} meets an infinity or a NaN, as happens when FP16 overflows in or before it",
                   in_quotes(overflow.layer));
}

Error overflow_error(const EngineState& engine, const Overflow& overflow, std::string_view obstacle) {
  std::string flags;
  for (const std::string& node : nodes_to_widen(engine.layers, overflow.layer))
    flags += fmt::format(" --layer-precision {}", in_quotes(node + "=fp32"));
  return {ErrorKind::RunFailed, "fp16-overflow",
          fmt::format("with these inputs {}, and {}", overflow_text(overflow), obstacle),
          "build with --data and samples like these inputs, or with" +
              (overflow.is_certain && !flags.empty() ? flags : " --precision fp32")};
}

}  // namespace pumice
