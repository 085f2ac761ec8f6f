#include "compress/prune/tracer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "ir/decisions.h"

namespace pumice::pruning {
namespace {

const Rule kPruneFixed(
    "prune-channels-fixed",
    "Channels stay where they reach an output of the model, or a node that depends on their "
    "number or that pruning cannot follow them through.");
const Rule kPruneTied("prune-channels-tied",
                      "Channels that a residual add ties together are only removed with --tied, since every "
                      "layer along that path loses them.");

bool is_any_of(const OnnxNode& node, std::initializer_list<std::string_view> operators) {
  return node.domain.empty() &&
         std::find(operators.begin(), operators.end(), node.op_type) != operators.end();
}

bool is_unary(const OnnxNode& node) {
  return is_any_of(node, {"Abs",         "Cast",      "Ceil",
                          "Celu",        "Clip",      "Cos",
                          "Dropout",     "Elu",       "Erf",
                          "Exp",         "Floor",     "Gelu",
                          "HardSigmoid", "HardSwish", "Identity",
                          "LeakyRelu",   "Log",       "Mish",
                          "Neg",         "Not",       "Reciprocal",
                          "Relu",        "Round",     "Selu",
                          "Sigmoid",     "Sign",      "Sin",
                          "Softplus",    "Softsign",  "Sqrt",
                          "Swish",       "Tanh",      "ThresholdedRelu"});
}

bool is_broadcasting(const OnnxNode& node) {
  return is_any_of(node, {"Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                          "Max", "Mean", "Min", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where"});
}

bool is_pool(const OnnxNode& node) {
  return is_any_of(
      node, {"AveragePool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "LpPool", "MaxPool"});
}

/// Whether each group's weights can be cut on their own.
bool has_plain_groups(const Model& model, const WeightLayer& layer) {
  for (const OnnxNode* link = model.producer(layer.node->input(1)); link != nullptr;
       link = model.producer(link->input(0)))
    if (link->is("Transpose")) return false;
  return !layer.grid || layer.grid->scales.size() == 1 || layer.grid->axis == 0;
}

/// So that no layer's channels look small merely because that layer's weights are.
void normalise_spreads(std::vector<float>& spreads) {
  const double squares = std::inner_product(spreads.begin(), spreads.end(), spreads.begin(), 0.0);
  if (squares == 0) return;
  for (float& spread : spreads)
    spread /= static_cast<float>(std::sqrt(squares / static_cast<double>(spreads.size())));
}

std::vector<float> output_spreads(const WeightLayer& layer, const Track* in) {
  const Matrix weights = layer.matrix();
  const std::vector<float> inputs =
      in != nullptr ? in->spreads : std::vector<float>(layer.groups * layer.channels, 1);
  std::vector<float> spreads;
  for (std::int64_t k = 0; k < layer.filters; ++k) {
    const float* own = &inputs[k / layer.group_filters() * layer.channels];
    float squares = 0;
    for (std::int64_t tap = 0; tap < layer.taps; ++tap) {
      for (std::int64_t c = 0; c < layer.channels; ++c) {
        const float term = weights[k][tap * layer.channels + c] * own[c];
        squares += term * term;
      }
    }
    spreads.push_back(std::sqrt(squares));
  }
  normalise_spreads(spreads);
  return spreads;
}

}  // namespace

ChannelMap Tracer::trace(bool residuals_may_go) {
  for (const OnnxNode* node : network_.nodes) {
    mended_.clear();
    if (follow_sizes(*node)) continue;
    if (const Refusal refusal = follow(*node)) {
      for (const std::string& output : node->outputs) map_.tracks.erase(output);
      for (const std::string& input : node->inputs)
        if (const Track* in = track(input))
          hold(in->atoms, Ties::Hold::Order, fmt::format("they reach {}, {}", describe(*node), *refusal));
    }
    hold_counted(*node);
  }
  const std::vector<std::string>& outputs = network_.model.outputs();
  const auto why_pinned = [&](const std::string& tensor) {
    return fmt::format(
        "{} {}",
        std::count(outputs.begin(), outputs.end(), tensor) != 0 ? "the model gives" : "a subgraph reads",
        in_quotes(tensor));
  };
  for (const auto& [tensor, channels] : map_.tracks)
    if (network_.model.is_pinned(tensor)) hold(channels.atoms, Ties::Hold::Order, why_pinned(tensor));
  for (const auto& [tensor, elements] : sizes_)
    if (network_.model.is_pinned(tensor))
      for (const SizeOrigin& origin : elements)
        hold_counts(origin, why_pinned(tensor) + ", which counts them");
  ties_.finish(network_, residuals_may_go, map_);
  return std::move(map_);
}

Tracer::Refusal Tracer::follow(const OnnxNode& node) {
  if (const WeightLayer* layer = network_.layer_of(node)) return follow_layer(*layer);
  const auto is_tracked = [&](const std::string& tensor) { return track(tensor) != nullptr; };
  if (std::none_of(node.inputs.begin(), node.inputs.end(), is_tracked)) return std::nullopt;
  for (const auto& [other, why] : network_.unreachable)
    if (other == &node) return "and " + why;
  if (is_broadcasting(node)) return follow_broadcast(node);
  if (node.is("Concat")) return follow_concat(node);
  if (node.is("MatMul")) return follow_heads(node);
  if (std::any_of(node.inputs.begin() + 1, node.inputs.end(), is_tracked))
    return "which combines them with another activation";

  const Track in = *track(node.input(0));
  if (node.is("Split")) return follow_split(node, in);
  for (std::size_t i = 1; i < node.outputs.size(); ++i)
    if (!node.outputs[i].empty() &&
        (!network_.model.users(node.outputs[i]).empty() || network_.model.is_pinned(node.outputs[i])))
      return "which has a second output";
  if (is_unary(node)) return give(node, in);
  if (is_pool(node)) return in.axis < 2 ? give(node, in) : "which pools over them";
  if (is_any_of(node, {"QuantizeLinear", "DequantizeLinear"})) return follow_quantization(node, in);
  if (is_any_of(node, {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "Softmax",
                       "LogSoftmax"}))
    return follow_normalization(node, in);
  if (node.is("GroupNormalization")) return follow_group_norm(node, in);
  if (is_any_of(node, {"DepthToSpace", "SpaceToDepth"})) return follow_pixel_shuffle(node, in);
  if (node.op_type.starts_with("Reduce")) return follow_reduction(node, in);
  return follow_movement(node, in);
}

const Track* Tracer::track(const std::string& tensor) const {
  const auto found = map_.tracks.find(tensor);
  return found == map_.tracks.end() ? nullptr : &found->second;
}

int Tracer::axis_of(const std::string& tensor, std::int64_t axis) const {
  return static_cast<int>(axis < 0 ? axis + rank(tensor) : axis);
}

std::optional<Ints> Tracer::listed(const OnnxNode& node, const std::string& attribute,
                                   std::size_t input) const {
  if (node.has(attribute) || node.input(input).empty()) return node.integers(attribute);
  const std::optional<Tensor> value = tensors_.value_at_these_shapes(node.input(input));
  return value ? std::optional(to_ints(*value)) : std::nullopt;
}

Tracer::Refusal Tracer::give(const OnnxNode& node, Track channels) {
  map_.tracks[node.output()] = std::move(channels);
  return std::nullopt;
}

void Tracer::hold(const Atoms& channels, Ties::Hold strength, const std::string& why, std::string fix) {
  const Rule& rule = strength == Ties::Hold::Residual ? kPruneTied : kPruneFixed;
  ties_.hold(channels, strength, rule.declined(why, std::move(fix)));
}

Atoms Tracer::fixed_channels(const OnnxNode& node, std::int64_t count, const std::string& tensor) {
  Atoms channels = ties_.add_channels(node, count);
  hold(channels, Ties::Hold::Order,
       fmt::format("{} joins them with {}, whose channels are fixed", describe(node), in_quotes(tensor)));
  return channels;
}

Tracer::Refusal Tracer::add_slot(const OnnxNode& node, std::size_t input, int axis, const Atoms& channels) {
  const std::string& tensor = node.input(input);
  if (tensor.empty()) {
    map_.slots.push_back({{node.id, input}, 1, 0, channels});
    return std::nullopt;
  }
  if (axis < 0 || tensors_.shape(tensor)[axis] == 1) return std::nullopt;
  if (tensors_.varies(tensor) || tensors_.shape(tensor)[axis] != std::ssize(channels))
    return fmt::format("which combines them with {}, whose channels are fixed", in_quotes(tensor));
  if (const std::string why = why_not_editable(network_.model, tensors_, tensor); !why.empty())
    return "whose constants " + why;
  map_.slots.push_back({{node.id, input}, rank(tensor), axis, channels});
  return std::nullopt;
}

Tracer::Refusal Tracer::follow_layer(const WeightLayer& layer) {
  const OnnxNode& node = *layer.node;
  const Track* in = track(layer.input());
  if (in != nullptr && in->axis != layer.data_axis) {
    hold(in->atoms, Ties::Hold::Order, fmt::format("{} does not take them as its channels", describe(node)));
    in = nullptr;
  }
  if (const Track* bias = track(node.input(2)))
    hold(bias->atoms, Ties::Hold::Order, fmt::format("they are the bias of {}", describe(node)));
  const auto hold_if_skipped = [&](const Atoms& channels) {
    if (layer.skipped) hold(channels, Ties::Hold::Count, fmt::format("--skip names {}", describe(node)));
  };
  if (in != nullptr) hold_if_skipped(in->atoms);
  if (layer.is_depthwise()) return in != nullptr ? follow_depthwise(layer, *in) : std::nullopt;

  if (in != nullptr) {
    if (layer.groups > 1 && !has_plain_groups(network_.model, layer))
      return "whose groups are transposed, or scaled channel by channel";
    map_.slots.push_back(
        {{node.id, 1}, layer.weights.rank(), 1 - layer.filter_axis, in->atoms, layer.groups});
    ties_.balance(in->atoms, layer.groups);
  }
  if (layer.filters == 1) return std::nullopt;
  const Atoms channels = ties_.add_channels(node, layer.filters);
  map_.slots.push_back({{node.id, 1}, layer.weights.rank(), layer.filter_axis, channels});
  ties_.balance(channels, layer.groups);
  hold_if_skipped(channels);
  if (!node.is("MatMul"))
    if (const Refusal refusal = add_slot(node, 2, bias_axis(layer), channels))
      hold(channels, Ties::Hold::Order, fmt::format("they come from {}, {}", describe(node), *refusal));
  return give(node, {layer.data_axis, channels, output_spreads(layer, in)});
}

int Tracer::bias_axis(const WeightLayer& layer) const {
  const std::string& bias = layer.node->input(2);
  if (bias.empty()) return 0;
  if (layer.node->is("Gemm")) return rank(bias) - 1;
  // Some converters give a convolution's as [1, K, 1, 1].
  const Ints& shape = tensors_.shape(bias);
  return static_cast<int>(std::max_element(shape.begin(), shape.end()) - shape.begin());
}

Tracer::Refusal Tracer::follow_depthwise(const WeightLayer& layer, const Track& in) {
  const OnnxNode& node = *layer.node;
  Atoms channels;
  for (const int channel : in.atoms) channels.insert(channels.end(), layer.group_filters(), channel);
  if (Refusal refusal = add_slot(node, 2, bias_axis(layer), channels)) return refusal;
  map_.slots.push_back({{node.id, 1}, rank(node.input(1)), 0, node.is("Conv") ? channels : in.atoms});
  map_.mends.emplace_back([id = node.id, groups = in.atoms](Model& model, const Survivors& survivors) {
    model.set_attribute(model.node(id), "group", survivors.count(groups));
  });
  return give(node, {1, channels, output_spreads(layer, &in)});
}

Tracer::Refusal Tracer::follow_broadcast(const OnnxNode& node) {
  if (node.has("axis") || (node.is("PRelu") && network_.model.opset() < 7))
    return "which broadcasts as old opsets do";
  const int out_rank = rank(node.output());
  std::optional<Track> out;
  for (const std::string& input : node.inputs) {
    const Track* in = track(input);
    if (in == nullptr) continue;
    const int axis = in->axis + out_rank - rank(input);
    if (std::ssize(in->atoms) != tensors_.shape(node.output())[axis]) return "which broadcasts one of them";
    if (!out) {
      out = Track{axis, in->atoms, in->spreads};
      continue;
    }
    if (axis != out->axis) return "whose inputs have their channels on different axes";
    if (ties_.tie(out->atoms, in->atoms) && is_any_of(node, {"Add", "Sub", "Sum"}))
      hold(in->atoms, Ties::Hold::Residual,
           fmt::format("{} ties them to other layers' channels", describe(node)),
           "add --tied to remove these too");
    for (std::size_t i = 0; i < in->spreads.size(); ++i)
      out->spreads[i] = std::max(out->spreads[i], in->spreads[i]);
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (track(node.input(i)) != nullptr) continue;
    const int axis = out.value().axis - out_rank + rank(node.input(i));
    if (Refusal refusal = add_slot(node, i, axis, out->atoms)) return refusal;
    const std::optional<Tensor> constant = tensors_.constant(node.input(i));
    if (!constant) {
      // Whatever this is, it may make any channel vary.
      if (!node.is("Mul") && !node.is("Div")) out->spreads.assign(out->spreads.size(), 1);
    } else if (axis >= 0 && constant->count() > 1 && constant->shape()[axis] == constant->count()) {
      const std::vector<float> values = to_floats(*constant);
      for (std::size_t c = 0; c < values.size(); ++c) {
        if (node.is("Mul")) out->spreads[c] *= std::fabs(values[c]);
        if (node.is("Div") && i == 1 && values[c] != 0) out->spreads[c] /= std::fabs(values[c]);
      }
      normalise_spreads(out->spreads);
    }
  }
  return give(node, out.value());
}

Tracer::Refusal Tracer::follow_normalization(const OnnxNode& node, const Track& in) {
  const std::string& data = node.input(0);
  Track out = in;
  if (node.is("BatchNormalization") || node.is("InstanceNormalization")) {
    if (in.axis != 1 || node.integer("spatial", 1) == 0) return "which does not take them as its channels";
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      if (tensors_.varies(node.input(i))) return "whose parameters are not constants";
      if (Refusal refusal = add_slot(node, i, 0, in.atoms)) return refusal;
    }
    const std::vector<float> scales = to_floats(tensors_.constant(node.input(1)).value());
    const std::vector<float> variances = node.inputs.size() > 4
                                             ? to_floats(tensors_.constant(node.input(4)).value())
                                             : std::vector<float>(scales.size(), 1);
    for (std::size_t c = 0; c < scales.size(); ++c)
      if (in.spreads[c] != 0)
        out.spreads[c] =
            std::fabs(scales[c]) *
            std::sqrt(std::max(variances[c], 0.0f) / (variances[c] + node.real("epsilon", 1e-5f) + 1e-30f));
    normalise_spreads(out.spreads);
    return give(node, out);
  }
  const bool is_layer_norm = node.is("LayerNormalization"), is_old = network_.model.opset() < 13;
  const int axis = axis_of(data, node.integer("axis", is_old && !is_layer_norm ? 1 : -1));
  for (std::size_t i = 1; i < node.inputs.size(); ++i)
    if (!node.input(i).empty())
      if (Refusal refusal = add_slot(node, i, in.axis - rank(data) + rank(node.input(i)), in.atoms))
        return refusal;
  if (in.axis == axis || (in.axis > axis && (is_layer_norm || is_old)))
    hold(in.atoms, Ties::Hold::Count, fmt::format("{} normalizes over them", describe(node)));
  out.spreads.assign(out.spreads.size(), 1);
  return give(node, out);
}

Tracer::Refusal Tracer::follow_quantization(const OnnxNode& node, const Track& in) {
  if (node.integer("block_size", 0) != 0) return "which has a scale for each block";
  if (axis_of(node.input(0), node.integer("axis", 1)) == in.axis)
    for (std::size_t i = 1; i < node.inputs.size(); ++i)
      if (!node.input(i).empty())
        if (Refusal refusal = add_slot(node, i, rank(node.input(i)) - 1, in.atoms)) return refusal;
  return give(node, in);
}

Tracer::Refusal Tracer::follow_reduction(const OnnxNode& node, const Track& in) {
  std::optional<Ints> axes = listed(node, "axes", 1);
  if (!axes) return "whose axes are not known";
  if (axes->empty() && node.integer("noop_with_empty_axes", 0) == 0) axes = counting(rank(node.input(0)));
  Track out = in;
  for (const std::int64_t listed_axis : *axes) {
    const int axis = axis_of(node.input(0), listed_axis);
    if (axis == in.axis) {
      hold(in.atoms, Ties::Hold::Count, fmt::format("{} reduces over them", describe(node)));
      return std::nullopt;
    }
    if (axis < in.axis && node.integer("keepdims", 1) == 0) --out.axis;
  }
  return give(node, out);
}

}  // namespace pumice::pruning
