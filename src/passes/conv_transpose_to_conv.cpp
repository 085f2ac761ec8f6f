// Along an axis of stride s, input i and tap r meet at i * s + r * dilation. So position q * s + p of the
// full result sums, over the taps with r * dilation % s == p, the input q - r * dilation / s: for each phase
// p, an ordinary convolution over q.
//
// Phases that have the same taps share one convolution. Others could too, with zeros for the taps that they
// lack, but zero times a NaN or an infinity is NaN. So they share one only where the data is quantized.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "passes/hoist_views.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "reference/elements.h"
#include "runtime/activation.h"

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
  /// The size of the transposed convolution's own filter.
  std::int64_t filter;
};

/// Which of a PhaseAxis's taps one phase has.
struct TapStretch {
  std::int64_t first = 0, count = 0, step = 1;

  std::int64_t last() const { return first + (count - 1) * step; }
  bool operator==(const TapStretch&) const = default;
};

TapStretch taps_of_phase(const PhaseAxis& axis, std::int64_t phase) {
  TapStretch stretch{.step = axis.dilation / std::gcd(axis.dilation, axis.stride)};
  for (std::int64_t tap = 0; tap < axis.filter; ++tap) {
    if (tap * axis.dilation % axis.stride != phase) continue;
    stretch.first = axis.taps - 1 - tap * axis.dilation / axis.stride;
    ++stretch.count;
  }
  return stretch;
}

/// Neighbouring phases that have the same taps along each axis.
struct PhaseStretch {
  std::int64_t first = 0, count = 0;
  std::vector<TapStretch> taps;
};

/// Those of a grouped convolution are single phases, whose channels can then be found without a table.
std::vector<PhaseStretch> phase_stretches(std::span<const PhaseAxis> axes, const Ints& strides,
                                          std::int64_t groups) {
  std::vector<PhaseStretch> stretches;
  Ints phase(axes.size());
  for (std::int64_t index = 0; index < element_count(strides); ++index, reference::advance(phase, strides)) {
    std::vector<TapStretch> taps;
    for (std::size_t a = 0; a < axes.size(); ++a) taps.push_back(taps_of_phase(axes[a], phase[a]));
    if (stretches.empty() || groups > 1 || stretches.back().taps != taps)
      stretches.push_back({index, 0, taps});
    ++stretches.back().count;
  }
  return stretches;
}

/// Whether some phase lacks one of the taps.
bool has_gaps(const PhaseAxis& axis) { return axis.filter != axis.taps * axis.stride; }

/// With `is_split`, the padding is wide enough that no phase's own convolution needs a negative one.
std::vector<PhaseAxis> phase_axes(const Window& window, const Ints& weights, bool is_split) {
  std::vector<PhaseAxis> axes;
  for (std::size_t i = 0; i < window.strides.size(); ++i) {
    const std::int64_t stride = window.strides[i], reach = (weights[i + 2] - 1) * window.dilations[i];
    const std::int64_t taps = reach / stride + 1;
    const std::int64_t first = std::min(floor_div(window.pads_begin[i], stride).value(), taps - 1);
    const std::int64_t beyond = floor_div(reach - window.pads_end[i], stride).value();
    PhaseAxis axis{stride,
                   window.dilations[i],
                   taps,
                   taps - 1 - first,
                   std::max<std::int64_t>(beyond, 0),
                   window.pads_begin[i].value() - first * stride,
                   weights[i + 2]};
    for (std::int64_t phase = 0; is_split && phase < stride; ++phase) {
      const TapStretch stretch = taps_of_phase(axis, phase);
      if (stretch.count == 0) continue;
      const std::int64_t lacking = std::max<std::int64_t>(stretch.first - axis.pad_begin, 0);
      axis.pad_begin += lacking;
      axis.offset += lacking * stride;
      axis.pad_end = std::max(axis.pad_end, taps - 1 - stretch.last());
    }
    axes.push_back(axis);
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

Tensor phased_bias(const Graph& graph, const Node& node, std::int64_t phases) {
  const Tensor bias = decoded_constant(graph, node.inputs[2]);
  const std::int64_t groups = node.as<ConvTranspose>()->groups, stretch = std::ssize(bias.bytes()) / groups;
  Tensor result(bias.type(), {bias.count() * phases});
  for (std::int64_t i = 0; i < groups * phases; ++i)
    std::copy_n(bias.bytes().data() + i / phases * stretch, stretch, result.bytes().data() + i * stretch);
  return result;
}

/// The convolution of a stretch of phases, with only the taps that they have. `merged` is that of all phases,
/// and `weights` are its weights.
ValueId add_phase_stretch(Graph& graph, const Node& node, const Conv& merged, const Tensor& weights,
                          const PhaseStretch& stretch, Shape shape, const Origin& origin) {
  const Ints& all = weights.shape();
  const std::int64_t phases = element_count(node.as<ConvTranspose>()->window.strides);
  const std::int64_t filters = all[0] / merged.groups / phases, filter_size = weights.count() / all[0];
  const ValueId bias = graph.add_constant(phased_bias(graph, node, stretch.count));
  shape[1] = merged.groups * stretch.count * filters;
  if (std::any_of(stretch.taps.begin(), stretch.taps.end(),
                  [](const TapStretch& taps) { return taps.count == 0; })) {
    ExprBuilder e;
    const Scalar own_bias = e.load(0, graph.type(bias).element, e.coordinates(1, 1));
    return graph.add(Loops{.shape = shape, .body = e.finish(own_bias)}, {bias}, origin);
  }

  Conv conv = merged;
  Ints sizes{merged.groups, stretch.count * filters, all[1]};
  Ints strides{phases * filters * filter_size, filter_size, filter_size / all[1]};
  std::int64_t first = stretch.first * filters * filter_size, pitch = strides.back();
  for (std::size_t a = 0; a < stretch.taps.size(); ++a) {
    const TapStretch& taps = stretch.taps[a];
    pitch /= all[a + 2];
    first += taps.first * pitch;
    sizes.push_back(taps.count);
    strides.push_back(taps.step * pitch);
    conv.window.dilations[a] = taps.count > 1 ? taps.step : 1;
    conv.window.pads_begin[a] = conv.window.pads_begin[a] - taps.first;
    conv.window.pads_end[a] = conv.window.pads_end[a] - (all[a + 2] - 1 - taps.last());
  }
  const Tensor own =
      dense_copy(weights.bytes().data() + first * size_of(weights.type()), weights.type(), sizes, strides);
  sizes.erase(sizes.begin());
  sizes[0] = shape[1].value();
  const ValueId own_weights =
      graph.add_constant(Tensor(own.type(), sizes, own.bytes()), graph.value(node.inputs[1]).name);
  return graph.add(conv, {node.inputs[0], own_weights, bias}, origin);
}

/// Gives the channels of one phase after another.
ValueId add_phase_stretches(Graph& graph, const Node& node, const Conv& merged,
                            std::span<const PhaseAxis> axes, std::span<const PhaseStretch> stretches,
                            const Origin& origin) {
  const std::int64_t phases = element_count(node.as<ConvTranspose>()->window.strides);
  const Tensor weights = phased_weights(decoded_constant(graph, node.inputs[1]), merged.groups, phases, axes);
  Shape shape = graph.type(node.inputs[0]).shape;
  for (std::size_t a = 0; a < axes.size(); ++a)
    shape[a + 2] = shape[a + 2] + axes[a].pad_begin + axes[a].pad_end - (axes[a].taps - 1);
  const Type storage = graph.type(node.output());
  std::vector<ValueId> parts;
  for (const PhaseStretch& stretch : stretches) {
    parts.push_back(add_phase_stretch(graph, node, merged, weights, stretch, shape, origin));
    set_storage(graph, parts.back(), storage);
  }
  return parts.size() == 1 ? parts[0] : graph.add(Concat{1}, parts, {.sources = origin.sources});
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

/// The same as views, whose copy the convolution can then make itself. It gives false if the output reaches
/// beyond the interleaved results.
bool interleave_by_views(Graph& graph, NodeId id, ValueId phased, std::span<const PhaseAxis> axes) {
  const Shape &from = graph.type(phased).shape, output = graph.type(graph.node(id).output()).shape;
  const auto count = std::ssize(axes);
  Shape split{output[0]}, joined{output[0], output[1]};
  Ints order{0, count + 1};
  Slice crop{Shape(output.size(), 0), output, Ints(output.size(), 1)};
  for (std::int64_t a = 0; a < count; ++a) {
    split.emplace_back(axes[a].stride);
    order.insert(order.end(), {count + 2 + a, 1 + a});
    joined.push_back(from[a + 2] * axes[a].stride);
    crop.starts[a + 2] = axes[a].offset;
    if (axes[a].offset < 0 || (joined.back() - output[a + 2]).lower_bound(graph.symbols) < axes[a].offset)
      return false;
  }
  split.push_back(output[1]);
  split.insert(split.end(), from.begin() + 2, from.end());
  const Origin origin{.sources = graph.node(id).origin.sources};
  const ValueId moved = graph.add(Transpose{order}, {graph.add(Reshape{split}, {phased}, origin)}, origin);
  if (joined == output)
    graph.rewrite(id, Reshape{joined}, {moved});
  else
    graph.rewrite(id, crop, {graph.add(Reshape{joined}, {moved}, origin)});
  return true;
}

bool convert_conv_transpose(Graph& graph, NodeId id, bool prefers_views) {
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
  const Ints& filters = graph.constant(node.inputs[1])->shape();
  std::vector<PhaseAxis> axes = phase_axes(op->window, filters, false);
  const std::int64_t phases = element_count(op->window.strides);
  const bool is_split =
      !graph.type(node.inputs[0]).quantization && std::any_of(axes.begin(), axes.end(), has_gaps);
  std::vector<PhaseStretch> stretches;
  if (is_split) {
    axes = phase_axes(op->window, filters, true);
    stretches = phase_stretches(axes, op->window.strides, op->groups);
  }
  constexpr std::size_t kMostRuns = 128;
  if (stretches.size() > kMostRuns) {
    graph.origin(id).record(kPhasedConv.declined(
        fmt::format("its phases have different taps, and would take {} convolutions", stretches.size()),
        "make the filter's size a multiple of the stride"));
    return false;
  }
  Conv conv{{Ints(axes.size(), 1), Ints(axes.size(), 1)}, op->groups};
  for (const PhaseAxis& axis : axes) {
    conv.window.pads_begin.emplace_back(axis.pad_begin);
    conv.window.pads_end.emplace_back(axis.pad_end);
  }
  Origin origin = node.origin;
  origin.record(kPhasedConv.applied(
      stretches.size() > 1
          ? fmt::format("its {} phases have different taps, so it runs in {} parts", phases, stretches.size())
          : fmt::format("it runs as a convolution of {} phase{}", phases, phases == 1 ? "" : "s")));
  const Type output = graph.type(node.output());
  if (is_split) {
    const ValueId phased = add_phase_stretches(graph, node, conv, axes, stretches, origin);
    graph.rewrite(id, interleave_phases(output, 1, phases, axes), {phased});
    graph.origin(id).decisions.clear();
    return true;
  }

  const std::vector<ValueId> inputs{node.inputs[0], add_phased_weights(graph, node, phases, axes),
                                    graph.add_constant(phased_bias(graph, node, phases))};
  if (phases == 1 && infer_types(conv, graph.types(inputs))[0].shape == output.shape) {
    graph.rewrite(id, conv, inputs);
    graph.origin(id) = origin;
    return true;
  }
  const ValueId phased = graph.add(conv, inputs, origin);
  set_storage(graph, phased, output);
  if (!prefers_views || conv.groups > 1 || !interleave_by_views(graph, id, phased, axes))
    graph.rewrite(id, interleave_phases(output, conv.groups, phases, axes), {phased});
  graph.origin(id).decisions.clear();
  return true;
}

void convert_conv_transposes(Graph& graph, bool prefers_views) {
  rewrite_each_node(graph, [&](NodeId id) { return convert_conv_transpose(graph, id, prefers_views); });
  rewrite_subgraphs(graph, [&](Graph& inner) { convert_conv_transposes(inner, prefers_views); });
}

}  // namespace

void conv_transpose_to_conv(Graph& graph) { convert_conv_transposes(graph, false); }
void conv_transpose_to_conv_and_views(Graph& graph) { convert_conv_transposes(graph, true); }

}  // namespace pumice
