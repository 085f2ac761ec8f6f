// Along an axis of stride s, input i and tap r meet at i * s + r * dilation. So position q * s + p of the
// full result sums, over the taps with r * dilation % s == p, the input q - r * dilation / s: for each phase
// p, an ordinary convolution over q.
#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "reference/elements.h"

namespace pumice {
namespace {

const Rule kPhasedConv(
    "conv-transpose-as-conv",
    "A transposed convolution runs as an ordinary one, with a set of filters for each phase "
    "of its stride.");

struct PhaseAxis {
  std::int64_t stride, dilation, taps, pad_begin, pad_end;
  /// Where the output starts among the interleaved results.
  std::int64_t offset;
};

std::vector<PhaseAxis> phase_axes(const Window& window, const Ints& weights) {
  std::vector<PhaseAxis> axes;
  for (std::size_t i = 0; i < window.strides.size(); ++i) {
    const std::int64_t stride = window.strides[i], reach = (weights[i + 2] - 1) * window.dilations[i];
    const std::int64_t taps = reach / stride + 1;
    const std::int64_t first = std::min(floor_div(window.pads_begin[i], stride).value(), taps - 1);
    const std::int64_t beyond = floor_div(reach - window.pads_end[i], stride).value();
    axes.push_back({stride, window.dilations[i], taps, taps - 1 - first, std::max<std::int64_t>(beyond, 0),
                    window.pads_begin[i].value() - first * stride});
  }
  return axes;
}

/// [C, K / groups, filter...] -> [groups * phases * K / groups, C / groups, taps...]
Tensor phased_weights(const Tensor& weights, std::int64_t groups, std::int64_t phases,
                      std::span<const PhaseAxis> axes) {
  const Ints& from = weights.shape();
  const std::int64_t channels = from[0] / groups, filters = from[1], size = size_of(weights.type());
  Ints shape{groups * phases * filters, channels};
  for (const PhaseAxis& axis : axes) shape.push_back(axis.taps);
  Tensor result(weights.type(), shape);
  Ints index(from.size());
  for (std::int64_t i = 0; i < weights.count(); ++i, reference::advance(index, from)) {
    std::int64_t phase = 0, tap = 0, tap_count = 1;
    for (std::size_t a = 0; a < axes.size(); ++a) {
      const std::int64_t spread = index[a + 2] * axes[a].dilation;
      phase = phase * axes[a].stride + spread % axes[a].stride;
      tap = tap * axes[a].taps + axes[a].taps - 1 - spread / axes[a].stride;
      tap_count *= axes[a].taps;
    }
    const std::int64_t filter = (index[0] / channels * phases + phase) * filters + index[1];
    std::memcpy(result.bytes().data() + ((filter * channels + index[0] % channels) * tap_count + tap) * size,
                weights.bytes().data() + i * size, size);
  }
  return result;
}

ValueId add_phased_weights(Graph& graph, const Node& node, std::int64_t phases,
                           std::span<const PhaseAxis> axes) {
  const ValueId weights = node.inputs[1];
  const std::int64_t groups = node.as<ConvTranspose>()->groups;
  Type storage = graph.type(weights);
  const bool has_filter_scales = has_channel_scales(storage) && storage.quantization->axis == 1;
  const bool keeps_codes = !storage.quantization || (storage.quantization->zero_point == 0 &&
                                                     (!has_channel_scales(storage) || has_filter_scales));
  if (!keeps_codes) storage = {};
  if (keeps_codes && has_filter_scales) {
    const std::vector<float> scales = storage.quantization->scales;
    storage.quantization = Quantization{};
    for (std::int64_t i = 0; i < groups * phases; ++i)
      storage.quantization->scales.insert(storage.quantization->scales.end(), scales.begin(), scales.end());
  }
  const Tensor stored = keeps_codes ? *graph.constant(weights) : decoded_constant(graph, weights);
  return add_constant_as(graph, phased_weights(stored, groups, phases, axes), storage,
                         graph.value(weights).name);
}

ValueId add_phased_bias(Graph& graph, const Node& node, std::int64_t phases) {
  const Tensor bias = decoded_constant(graph, node.inputs[2]);
  const std::int64_t groups = node.as<ConvTranspose>()->groups, run = std::ssize(bias.bytes()) / groups;
  const Tensor result(bias.type(), {bias.count() * phases});
  for (std::int64_t i = 0; i < groups * phases; ++i)
    std::copy_n(bias.bytes().data() + i / phases * run, run, result.bytes().data() + i * run);
  return graph.add_constant(result);
}

Loops interleave_phases(const Type& output, std::int64_t groups, std::int64_t phases,
                        std::span<const PhaseAxis> axes) {
  ExprBuilder e;
  std::vector<Scalar> at = e.coordinates(output.rank());
  Scalar phase = e.integer(0);
  for (std::size_t a = 0; a < axes.size(); ++a) {
    const Scalar position = at[a + 2] + e.integer(axes[a].offset), stride = e.integer(axes[a].stride);
    phase = phase * stride + position % stride;
    at[a + 2] = position / stride;
  }
  const Scalar filters = e.size(floor_div(output.shape[1], groups));
  if (groups > 1 && phases > 1) phase = phase + at[1] / filters * e.integer(phases - 1);
  at[1] = at[1] + phase * filters;
  return {.shape = output.shape, .body = e.finish(e.load(0, output.computed_as(), at))};
}

bool convert_conv_transpose(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* op = node.as<ConvTranspose>();
  if (op == nullptr) return false;
  if (!graph.constant(node.inputs[1]) || !graph.constant(node.inputs[2]) ||
      !is_static(op->window.pads_begin) || !is_static(op->window.pads_end)) {
    graph.origin(id).record(
        kPhasedConv.declined("its weights, bias or padding are known only when the engine runs",
                             "export the weights as initializers"));
    return false;
  }
  const std::vector<PhaseAxis> axes = phase_axes(op->window, graph.constant(node.inputs[1])->shape());
  const std::int64_t phases = element_count(op->window.strides);
  Conv conv{{Ints(axes.size(), 1), Ints(axes.size(), 1)}, op->groups};
  for (const PhaseAxis& axis : axes) {
    conv.window.pads_begin.emplace_back(axis.pad_begin);
    conv.window.pads_end.emplace_back(axis.pad_end);
  }
  const std::vector<ValueId> inputs{node.inputs[0], add_phased_weights(graph, node, phases, axes),
                                    add_phased_bias(graph, node, phases)};
  Origin origin = node.origin;
  origin.record(kPhasedConv.applied(
      fmt::format("it runs as a convolution of {} phase{}", phases, phases == 1 ? "" : "s")));

  const Type& output = graph.type(node.output());
  if (phases == 1 && infer_types(conv, graph.types(inputs))[0].shape == output.shape) {
    graph.rewrite(id, conv, inputs);
    graph.origin(id) = origin;
    return true;
  }
  const ValueId phased = graph.add(conv, inputs, origin);
  set_storage(graph, phased, output);
  graph.rewrite(id, interleave_phases(output, conv.groups, phases, axes), {phased});
  graph.origin(id).decisions.clear();
  return true;
}

}  // namespace

void conv_transpose_to_conv(Graph& graph) {
  rewrite_each_node(graph, [&](NodeId id) { return convert_conv_transpose(graph, id); });
  rewrite_subgraphs(graph, conv_transpose_to_conv);
}

}  // namespace pumice
