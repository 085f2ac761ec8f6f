#include "targets/cuda/families/product/volume_input.h"

#include <algorithm>

#include "base/errors.h"
#include "ir/expr_builder.h"
#include "ir/storage.h"
#include "runtime/activation.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/families/product/product_input.h"

namespace pumice::cuda {
namespace {

const Rule kVolume(
    "gpu-volume",
    "A three-dimensional convolution runs as a two-dimensional one on each frame of its result. Unless its "
    "filter is flat, the frames that it reads are first copied side by side, as channels.");

const Rule kVolumeInPlace(
    "gpu-volume-in-place",
    "On Hopper, a three-dimensional convolution reads its frames where they lie, with no copy, "
    "where that is faster.");

enum VolumeAxis : std::uint8_t { kDepthAxis, kHeightAxis, kWidthAxis };

/// With so few channels, the taps along a row become channels too, or most of each product would be padding.
bool unfolds_rows(const Graph& graph, const Node& conv) {
  constexpr std::int64_t kMostNarrowChannels = 16;
  const Shape& weights = graph.type(conv.inputs[1]).shape;
  return conv.as<Conv>()->groups == 1 && (weights[1] * weights[2]).value() <= kMostNarrowChannels;
}

void read_volume_in_place(Lowering& lowering, const Node& conv, const Type& stored, ConvProblem& problem) {
  const Graph& graph = lowering.graph();
  const Shape &in = graph.type(conv.inputs[0]).shape, &out = graph.type(conv.output()).shape;
  Shape shape{in[0] * in[2], in[3], in[4], in[1]};
  if (const FilterAxis depth = filter_axis_of(graph, conv, kDepthAxis); !depth.is_trivial()) {
    shape = {in[0], in[2], in[3] * in[4], in[1]};
    problem.y = depth;
    problem.out_height = out[2];
    problem.out_width = out[3] * out[4];
  }
  problem.input = images_through(lowering, conv, stored, Layout::channels_last(5), [&](const View& view) {
    const std::optional<View> merged = reshaped(transposed(view, {0, 2, 3, 4, 1}), shape);
    return merged ? Images::of(*merged, 3, lowering.storage()) : std::nullopt;
  });
}

/// How the copy runs along one spatial axis, and what is left of that axis for the kernel.
struct UnfoldedAxis {
  FilterAxis copied, left;
  Dim size;

  static UnfoldedAxis whole(const FilterAxis& axis, const Dim& outputs) { return {axis, {}, outputs}; }
  static UnfoldedAxis kept(const FilterAxis& axis, const Dim& inputs, bool writes_padding) {
    if (!writes_padding) return {{}, axis, inputs};
    return {{.pad_begin = axis.pad_begin},
            {axis.taps, axis.stride, axis.dilation},
            inputs + axis.pad_begin + axis.pad_end};
  }

  Scalar source(ExprBuilder& e, Scalar position, Scalar tap) const {
    return position * e.integer(copied.stride) + tap * e.integer(copied.dilation) - e.size(copied.pad_begin);
  }
};

/// [output][frame][tap of a frame][channel] -> [output][tap of a frame][frame][channel].
std::shared_ptr<const Filter> with_frames_inside(const ConvProblem& problem, DataType element,
                                                 std::int64_t frames, std::int64_t channels) {
  const std::int64_t outputs = problem.out_channels(), taps = problem.taps();
  return std::make_shared<Filter>(size_of(element), outputs, problem.groups, [=, filter = problem.filter] {
    return dense_copy(filter->rows().data(), element, {outputs, taps, frames, channels},
                      {frames * taps * channels, channels, taps * channels, 1})
        .bytes();
  });
}

void unfold_volume(Lowering& lowering, const Node& conv, const Type& stored, bool writes_padding,
                   ConvProblem& problem) {
  const Graph& graph = lowering.graph();
  const View from = lowering.view(conv.inputs[0]);
  const Shape &in = from.type.shape, &out = graph.type(conv.output()).shape;
  const auto depth = UnfoldedAxis::whole(filter_axis_of(graph, conv, kDepthAxis), out[2]);
  const auto y = UnfoldedAxis::kept(problem.y, in[3], writes_padding);
  const auto x = unfolds_rows(graph, conv) ? UnfoldedAxis::whole(problem.x, out[4])
                                           : UnfoldedAxis::kept(problem.x, in[4], writes_padding);
  const std::int64_t channels = in[1].value() / problem.groups,
                     wide_channels = in[1].value() * x.copied.taps * depth.copied.taps;
  const View to = lowering.storage().allocate(
      graph.value(conv.inputs[0]).name,
      stored_like(stored, {in[0] * depth.size, wide_channels, y.size, x.size}), Layout::channels_last(4));

  // Where channels come in whole vectors, each part of a pixel has an axis of its own, so that they are read
  // as such.
  const Shape pixel{problem.groups, x.copied.taps, depth.copied.taps, channels};
  const bool has_vectors = channels * size_of(stored.element) % kVectorBytes == 0;
  Shape parts{in[0], depth.size, y.size, x.size};
  std::ranges::copy(has_vectors ? pixel : Shape{wide_channels}, std::back_inserter(parts));
  const std::optional<View> in_parts = reshaped(transposed(to, {0, 2, 3, 1}), parts);
  const std::optional<Images> images = Images::of(to, 1, lowering.storage());
  if (!in_parts || !images) internal_error("an unfolded volume is not channels last");
  ExprBuilder e;
  std::vector<Scalar> at = e.coordinates(static_cast<int>(parts.size()));
  for (std::size_t part = 1; !has_vectors && part < pixel.size(); ++part) {
    const Scalar rest = at.back(), inner = e.size(product(std::span(pixel).subspan(part)));
    at.back() = rest / inner;
    at.push_back(rest % inner);
  }
  const Scalar source[] = {at[0], problem.groups > 1 ? at[4] * e.integer(channels) + at[7] : at[7],
                           depth.source(e, at[1], at[6]), y.source(e, at[2], e.integer(0)),
                           x.source(e, at[3], at[5])};
  Loops copy{.shape = parts, .body = e.finish(e.load(0, from.type.computed_as(), source))};

  Layer layer = lowering.helper_layer(conv, "input", from, to);
  layer.decisions.push_back(kVolume.applied(
      fmt::format("its {}x{}x{} filter on {} channels runs as {}x{} on {}", depth.copied.taps, problem.y.taps,
                  problem.x.taps, in[1].value(), y.left.taps, x.left.taps, wide_channels)));
  lowering.add_job(std::move(layer),
                   {loops_kernel(std::move(copy), {from}, *in_parts, lowering.storage(), lowering.target())});
  problem.filter = with_frames_inside(problem, stored.element, depth.copied.taps, channels);
  problem.input = *images;
  problem.y = y.left;
  problem.x = x.left;
}

Obstacle read_frames_in_place(Lowering& lowering, const Node& conv, Product& product) {
  const Graph& graph = lowering.graph();
  ConvProblem& problem = *product.problem();
  const View& view = lowering.view(conv.inputs[0]);
  const Shape &in = view.type.shape, &out = graph.type(conv.output()).shape;
  const int bytes = view.element_bytes();
  if (problem.groups > 1 || !(in[1] * bytes).is_multiple_of(64))
    return "it has groups, or its pixels are no multiple of 64 bytes";
  if (view.type.quantization && view.type.quantization->zero_point != 0) return "its input has a zero point";
  const auto is_pitch = [&](const Dim& stride) { return stride.lower_bound(graph.symbols) > 0; };
  if (!same_storage(view.type, product.stored()) || !view.is_vector_axis(1, kVectorBytes) ||
      std::ranges::count(std::span(in).subspan(2), Dim(1)) > 0 ||
      !std::ranges::all_of(std::span(view.strides).subspan(2), is_pitch))
    return "its input must be copied anyway";
  const FilterAxis depth = filter_axis_of(graph, conv, kDepthAxis);
  const std::int64_t channels = in[1].value();
  problem.frames = {depth,  channels, in[2],
                    out[2], in[0],    (in[0] == Dim(1) ? view.strides[2] * in[2] : view.strides[0]) * bytes};
  problem.input = {view.place,
                   view.type,
                   in[0] * out[2],
                   in[3],
                   in[4],
                   channels * depth.taps,
                   view.strides[2] * bytes,
                   view.strides[3] * bytes,
                   view.strides[4] * bytes};
  problem.filter = with_frames_inside(problem, view.type.element, depth.taps, channels);
  if (Obstacle obstacle = wgmma_obstacle(problem, lowering.storage())) return obstacle;
  product.bind();
  return std::nullopt;
}

}  // namespace

void propose_volumes_in_place(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& node = graph.node(id);
    if (lowering.target().has(kWarpgroups) && node.as<Conv>() && graph.type(node.inputs[0]).rank() == 5 &&
        is_tuned_product(lowering, node) && !is_flat_filter(graph, node))
      propose_as_product(lowering, kVolumeInPlace, id, {id},
                         [&](Product& product) { return read_frames_in_place(lowering, node, product); });
  }
}

bool is_flat_filter(const Graph& graph, const Node& conv) {
  const auto is_trivial = [&](int axis) { return filter_axis_of(graph, conv, axis).is_trivial(); };
  return is_trivial(kDepthAxis) || (is_trivial(kHeightAxis) && is_trivial(kWidthAxis));
}

std::int64_t most_unfolding(const Graph& graph, const Node& conv) {
  const Shape& weights = graph.type(conv.inputs[1]).shape;
  return weights[2].value() * (unfolds_rows(graph, conv) ? weights[4].value() : 1);
}

void set_volume_input(Lowering& lowering, const Node& conv, const Type& stored, ConvProblem& problem) {
  const Graph& graph = lowering.graph();
  // Kernels pad with the code 0, which is real zero only without a zero point.
  const bool writes_padding = stored.quantization && stored.quantization->zero_point != 0;
  const bool is_narrow = problem.x.taps > 1 && unfolds_rows(graph, conv);
  if (problem.is_depthwise || (is_flat_filter(graph, conv) && !writes_padding && !is_narrow))
    read_volume_in_place(lowering, conv, stored, problem);
  else
    unfold_volume(lowering, conv, stored, writes_padding, problem);
}

}  // namespace pumice::cuda
