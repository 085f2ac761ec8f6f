#include "targets/nvdla/compiler/scales.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/reversed.h"
#include "passes/precision/shared_scales.h"
#include "passes/rewriting.h"
#include "runtime/activation.h"
#include "targets/nvdla/compiler/assembler.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {
namespace {

bool is_plain_relu(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && pointwise->expr.terms.size() == 2 &&
         pointwise->expr.result().op == ScalarOp::Relu;
}

bool takes_extremes(const Node& node) {
  const auto* reduce = node.as<Reduce>();
  return reduce != nullptr && (reduce->reducer == Reducer::Max || reduce->reducer == Reducer::Min);
}

/// Whether `wide` saturates at no value that `narrow` holds, and has steps that are nearly as fine.
bool can_stand_for(const Format& wide, const Format& narrow) {
  const auto real_at = [](const Format& format, int code) {
    return (code - format.zero_point) * double{format.scale};
  };
  return real_at(wide, -128) <= real_at(narrow, -128) && real_at(wide, 127) >= real_at(narrow, 127) &&
         wide.scale <= narrow.scale * kSharedScaleRatio;
}

/// Caches made for the DLA give a product's result the scale 1, to say that it should not be stored.
TensorNumbers without_placeholders(const Graph& graph, TensorNumbers scales) {
  for (const NodeId id : graph.order()) {
    if (!is_product(graph.node(id))) continue;
    const ValueId value = graph.node(id).output();
    const auto found = scales.find(graph.value(value).name);
    const std::optional<NodeId> reader = graph.only_user(value);
    if (found != scales.end() && found->second == 1 && reader && graph.node(*reader).as<Pointwise>())
      scales.erase(found);
  }
  return scales;
}

}  // namespace

Scales::Scales(const Graph& graph, const TensorNumbers& calibration, const Hardware& hardware)
    : graph_(graph), has_floats_(hardware.has_16_bit), is_calibrated_(!calibration.empty()) {
  SharedScales shared(graph, without_placeholders(graph, calibration));
  std::vector<ValueId> values = graph.inputs();
  const std::vector<NodeId> order = graph.order();
  for (const NodeId id : order)
    values.insert(values.end(), graph.node(id).outputs.begin(), graph.node(id).outputs.end());
  for (const ValueId value : values)
    if (const std::optional<float> scale = shared.of(value)) formats_[key(value)] = {Precision::Int8, *scale};
  for (const ValueId value : values) narrow_to_reader(value);
  for (const ValueId value : reversed(values))
    if (!of(value)) take_from_readers(value);
  for (const NodeId id : order)
    if (graph.node(id).outputs.size() == 1 && !of(graph.node(id).output())) take_from_inputs(graph.node(id));
}

std::string Scales::key(ValueId value) const {
  return activation_name(graph_.value(value).name, static_cast<int>(value));
}

std::optional<Format> Scales::of(ValueId value) const {
  const Type& type = graph_.type(value);
  if (type.quantization) {
    if (size_of(type.element) != 1 || has_channel_scales(type)) return std::nullopt;
    return Format{Precision::Int8, type.quantization->scales[0],
                  type.quantization->zero_point - (type.element == DataType::UInt8 ? 128 : 0)};
  }
  const auto found = formats_.find(key(value));
  return found == formats_.end() ? std::nullopt : std::optional(found->second);
}

const Decision* Scales::note_on(ValueId value) const {
  const auto found = notes_.find(key(value));
  return found == notes_.end() ? nullptr : &found->second;
}

// A SiLU gives one code for all of its input's negative tail, and saturates on the other side. Where a
// product stores its sums only for such a function, the codes are better spent on the range between.
void Scales::narrow_to_reader(ValueId value) {
  const std::optional<NodeId> producer = graph_.producer(value), id = graph_.only_user(value);
  if (!producer || !id || !is_product(graph_.node(*producer)) || graph_.type(value).quantization) return;
  const Node& reader = graph_.node(*id);
  const Expr* expr = reader.as<Pointwise>() && reader.inputs.size() == 1 ? result_expr(reader) : nullptr;
  const std::optional<Format> own = of(value), result = expr != nullptr ? of(reader.output()) : std::nullopt;
  if (!own || !result || expr->terms[0].op != ScalarOp::Operand) return;
  const std::optional<Function> function =
      function_between(*expr, 0, static_cast<int>(expr->terms.size()) - 1);
  if (!function) return;
  const auto last_change = [&](int end) {
    const auto code_at = [&](int code) {
      return stored_bits((*function)(code * double{own->scale}), *result);
    };
    const int inward = end < 0 ? 1 : -1, outermost = code_at(end);
    while (end + inward != 0 && code_at(end + inward) == outermost) end += inward;
    return end;
  };
  const int low = last_change(-128), high = last_change(127);
  // A step to spare keeps both ends in range after the zero point is rounded.
  const float share = static_cast<float>(high - low) / 254;
  if (share > 0.75F) return;
  formats_[key(value)] = {Precision::Int8, own->scale * share,
                          static_cast<std::int32_t>(std::ceil(-low / share)) - 128};
  notes_[key(value)] = kScaleRule.applied(fmt::format(
      "{} is stored from {:.4g} to {:.4g} only, in finer steps: {} gives the same for whatever lies beyond",
      value_text(graph_, value), low * double{own->scale}, high * double{own->scale}, node_text(reader)));
}

void Scales::take_from_readers(ValueId value) {
  if (graph_.is_output(value) || graph_.users(value).empty()) return;
  std::vector<Format> wanted;
  for (const NodeId id : graph_.users(value)) {
    const Node& reader = graph_.node(id);
    const std::optional<Format> format = reader.outputs.size() == 1 ? of(reader.output()) : std::nullopt;
    const std::vector<ValueId> selected = selected_inputs(graph_, reader);
    // Rounding before such a reader gives what rounding after it does.
    const bool commutes = is_conversion(graph_, reader) || is_plain_relu(reader) ||
                          std::count(selected.begin(), selected.end(), value) > 0;
    if (!format || !commutes) return;
    wanted.push_back(*format);
  }
  const auto [finest, widest] = std::minmax_element(wanted.begin(), wanted.end());
  if (*finest != *widest) {
    const auto is_served = [&, wide = *widest](const Format& format) { return can_stand_for(wide, format); };
    if (!std::all_of(wanted.begin(), wanted.end(), is_served)) return;
    notes_[key(value)] = kScaleRule.applied(fmt::format(
        "{} is stored with the scale {:.6g}, the largest of its readers', so the others round it twice",
        value_text(graph_, value), widest->scale));
  }
  formats_[key(value)] = *widest;
}

void Scales::take_from_inputs(const Node& node) {
  std::vector<ValueId> parts = selected_inputs(graph_, node);
  // A calibration leaves a tensor out where rounding it would do harm, so it stays a float where it can.
  const bool stays_float = has_floats_ && is_calibrated_;
  // A mean never takes its input's scale: it can be far smaller than one step.
  if (is_conversion(graph_, node) || (!stays_float && (takes_extremes(node) || is_plain_relu(node))))
    parts = {node.inputs[0]};
  std::vector<Format> formats;
  for (const ValueId part : parts) {
    const std::optional<Format> format = of(part);
    if (!format) return;
    formats.push_back(*format);
  }
  if (formats.empty()) return;
  const auto [finest, coarsest] = std::minmax_element(formats.begin(), formats.end());
  const auto is_alike = [&](const Format& format) { return format.zero_point == formats[0].zero_point; };
  if (coarsest->scale > finest->scale * kSharedScaleRatio ||
      !std::all_of(formats.begin(), formats.end(), is_alike))
    return;
  if (*finest != *coarsest) {
    if (has_floats_) return;
    notes_[key(node.output())] = kScaleRule.applied(fmt::format(
        "{} has no scale, and takes {:.6g}, the largest of its parts', so the others are rounded again",
        value_text(graph_, node.output()), coarsest->scale));
  }
  formats_[key(node.output())] = *coarsest;
}

}  // namespace pumice::nvdla
