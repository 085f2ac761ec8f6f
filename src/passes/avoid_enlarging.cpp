// A convolution of an enlarged image, computed from the small one.
#include <fmt/core.h>

#include <algorithm>

#include "ir/expr_builder.h"
#include "passes/hoist_views.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/sparsity.h"

namespace pumice {
namespace {

const Rule kConvBeforeResize("conv-before-resize",
                             "A 1x1 convolution of joined images takes those that a Resize enlarges before "
                             "that Resize, where this leaves "
                             "at most half as many channels to enlarge.");
const Rule kResizeInConv(
    "resize-in-conv",
    "A 3x3 convolution of a large image whose pixels have been doubled is a transposed convolution "
    "of the small one, with four ninths of the arithmetic.");

/// It has float images in and out, and only one reader.
const Node* private_resize(const Graph& graph, ValueId value) {
  const Node* node = producer_as<Loops>(graph, value);
  if (node == nullptr || !graph.only_user(value) || node->inputs.size() != 1) return nullptr;
  const Type &from = graph.type(node->inputs[0]), &to = graph.type(value);
  const Loops& loops = *node->as<Loops>();
  const bool fits = loops.reduced.empty() && loops.epilogue.empty() && from.rank() == to.rank() &&
                    from.rank() > 2 && from.shape[0] == to.shape[0] && from.shape[1] == to.shape[1] &&
                    !from.quantization && !to.quantization && to.computed_as() == DataType::Float32;
  return fits ? node : nullptr;
}

bool is_coordinate(const Term& term, int axis) {
  return term.op == ScalarOp::Coordinate && term.index == axis;
}

/// Whether each result is a weighted sum of pixels of its own channel, with the same weights in all channels.
bool only_mixes_pixels(const Expr& body) {
  enum class Kind : std::uint8_t { Weight, Pixels, Other };
  using enum Kind;
  std::vector<Kind> kinds;
  for (const Term& term : body.terms) {
    const auto count = [&](Kind kind) {
      return std::ranges::count_if(term.args, [&](int arg) { return kinds[arg] == kind; });
    };
    const std::ptrdiff_t others = std::ssize(term.args) - count(Weight);
    if (term.op == ScalarOp::Load) {
      kinds.push_back(is_coordinate(body.terms[term.args[1]], 1) && others == 1 ? Pixels : Other);
    } else if (others == 0) {
      kinds.push_back(is_coordinate(term, 1) || term.op == ScalarOp::Operand ? Other : Weight);
    } else {
      const bool takes_two =
          term.op == ScalarOp::Add || term.op == ScalarOp::Sub || term.op == ScalarOp::Select;
      const bool is_linear =
          count(Other) == 0 &&
          (takes_two ? count(Pixels) == 2 : term.op == ScalarOp::Mul && count(Pixels) == 1);
      kinds.push_back(is_linear ? Pixels : Other);
    }
  }
  return kinds.back() == Pixels;
}

bool doubles_pixels(const Graph& graph, const Node& resize) {
  const Expr& body = resize.as<Loops>()->body;
  if (body.result().op != ScalarOp::Load || body.result().args.size() != 4) return false;
  for (int axis = 0; axis < 4; ++axis) {
    const Term& at = body.terms[body.result().args[axis]];
    const bool halves =
        at.op == ScalarOp::Div && is_coordinate(body.terms[at.args[0]], axis) &&
        body.terms[at.args[1]].op == ScalarOp::Constant && body.terms[at.args[1]].integer == 2 &&
        graph.type(resize.output()).shape[axis] == graph.type(resize.inputs[0]).shape[axis] * 2;
    if (!(axis < 2 ? is_coordinate(at, axis) : halves)) return false;
  }
  return true;
}

/// Its filter is `taps` wide along each axis, and its result is as large as its input.
bool is_plain_conv(const Graph& graph, const Node& node, std::int64_t taps) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || !conv->epilogue.empty() || !graph.constant(node.inputs[1]) ||
      graph.type(node.inputs[1]).quantization || graph.type(node.output()).quantization)
    return false;
  const Ints& shape = graph.constant(node.inputs[1])->shape();
  const Ints ones(shape.size() - 2, 1);
  const Shape pads(shape.size() - 2, taps / 2);
  return conv->window == Window{ones, ones, pads, pads} &&
         std::all_of(shape.begin() + 2, shape.end(), [&](std::int64_t size) { return size == taps; });
}

/// The filters of a 1x1 convolution, for some of its input channels.
ValueId weights_of_channels(Graph& graph, ValueId weights, const Ints& channels) {
  const Tensor all = decoded_constant(graph, weights);
  Ints shape = all.shape();
  std::vector<float> kept;
  for (std::int64_t filter = 0; filter < shape[0]; ++filter)
    for (const std::int64_t channel : channels)
      kept.push_back(all.elements<float>()[filter * shape[1] + channel]);
  shape[1] = std::ssize(channels);
  return graph.add_constant(float_tensor(shape, kept).cast(graph.type(weights).element),
                            graph.value(weights).name);
}

/// conv(concat(resize(a), b)) -> conv(b) + resize(conv(a))
bool convolve_before_resizes(Graph& graph, NodeId id) {
  constexpr double kLeastEnlargement = 4;
  const Node conv = graph.node(id);
  const Node* concat = is_plain_conv(graph, conv, 1) ? producer_as<Concat>(graph, conv.inputs[0]) : nullptr;
  if (concat == nullptr || concat->as<Concat>()->axis != 1 || !graph.only_user(conv.inputs[0])) return false;
  std::vector<std::pair<const Node*, Ints>> resizes;
  std::vector<ValueId> others;
  Ints other_channels;
  std::int64_t channel = 0;
  for (const ValueId piece : concat->inputs) {
    if (!graph.type(piece).shape[1].is_static() || graph.type(piece).quantization) return false;
    const Node* resize = private_resize(graph, piece);
    const bool moves =
        resize != nullptr && std::ranges::count(concat->inputs, piece) == 1 &&
        only_mixes_pixels(resize->as<Loops>()->body) &&
        optimum_bytes(graph, piece) >= kLeastEnlargement * optimum_bytes(graph, resize->inputs[0]);
    if (!moves) others.push_back(piece);
    Ints& channels = moves ? resizes.emplace_back(resize, Ints()).second : other_channels;
    for (std::int64_t i = 0; i < graph.type(piece).shape[1].value(); ++i) channels.push_back(channel++);
  }
  const std::int64_t filters = graph.type(conv.inputs[1]).shape[0].value();
  if (others.empty() || channel - std::ssize(other_channels) < 2 * filters || !find_two_of_four(graph, conv))
    return false;

  const ValueId joined = others.size() == 1 ? others[0] : graph.add(Concat{1}, others, concat->origin);
  std::vector inputs{
      graph.add(conv.op, {joined, weights_of_channels(graph, conv.inputs[1], other_channels), conv.inputs[2]},
                conv.origin)};
  ExprBuilder e;
  Scalar sum = e.operand(0, DataType::Float32);
  for (const auto& [resize, channels] : resizes) {
    const ValueId no_bias = graph.add_constant(Tensor(DataType::Float32, {filters}));
    inputs.push_back(
        graph.add(conv.op, {resize->inputs[0], weights_of_channels(graph, conv.inputs[1], channels), no_bias},
                  conv.origin));
    sum = sum + e.splice(resize->as<Loops>()->body, [&](const Term& term, std::span<const Scalar> at) {
      return term.op == ScalarOp::Load
                 ? std::optional(e.load(static_cast<int>(inputs.size()) - 1, term.type, at))
                 : std::nullopt;
    });
  }
  graph.rewrite(id, Loops{.shape = graph.type(conv.output()).shape, .body = e.finish(sum)}, inputs);
  remove_unread(graph, conv.inputs[0], id);
  graph.origin(id).record(kConvBeforeResize.applied(
      fmt::format("{} channels are enlarged, and not {}", filters, channel - std::ssize(other_channels))));
  return true;
}

/// Tap t of the transposed filter meets the doubled pixel under the taps 2 - t and 3 - t of the plain one.
Tensor doubled_filters(const Tensor& plain) {
  const std::int64_t filters = plain.shape()[0], channels = plain.shape()[1];
  Tensor doubled(DataType::Float32, {channels, filters, 4, 4});
  const float* from = plain.elements<float>().data();
  for (std::int64_t filter = 0; filter < filters; ++filter) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      float* to = &doubled.elements<float>()[(channel * filters + filter) * 16];
      for (int tap = 0; tap < 9; ++tap, ++from)
        for (const int corner : {0, 1, 4, 5}) to[(2 - tap / 3) * 4 + 2 - tap % 3 + corner] += *from;
    }
  }
  return doubled;
}

bool fold_doubling_into_conv(Graph& graph, NodeId id) {
  // Otherwise its time is that of reading its weights, which grow, or of writing its result.
  constexpr std::int64_t kLeastPixels = 1024, kLeastChannels = 128;
  const Node conv = graph.node(id);
  const Node* resize = is_plain_conv(graph, conv, 3) ? private_resize(graph, conv.inputs[0]) : nullptr;
  if (resize == nullptr || !doubles_pixels(graph, *resize)) return false;
  const Shape& small = graph.type(resize->inputs[0]).shape;
  if ((small[0] * small[2] * small[3]).optimum(graph.symbols) < kLeastPixels ||
      small[1].optimum(graph.symbols) < kLeastChannels || !find_two_of_four(graph, conv))
    return false;
  const ValueId weights = graph.add_constant(
      doubled_filters(decoded_constant(graph, conv.inputs[1])).cast(graph.type(conv.inputs[1]).element),
      graph.value(conv.inputs[1]).name);
  graph.rewrite(id, ConvTranspose{{{2, 2}, {1, 1}, {1, 1}, {1, 1}}},
                {resize->inputs[0], weights, conv.inputs[2]});
  remove_unread(graph, conv.inputs[0], id);
  graph.origin(id).record(kResizeInConv.applied("it reads the image as it was before the Resize"));
  return true;
}

}  // namespace

void avoid_enlarging(Graph& graph) {
  const auto rewrite = [&](NodeId id) {
    return graph.node(id).as<Conv>() &&
           (convolve_before_resizes(graph, id) || fold_doubling_into_conv(graph, id));
  };
  if (rewrite_each_node(graph, rewrite)) remove_dead_code(graph);
}

}  // namespace pumice
