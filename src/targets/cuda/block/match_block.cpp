#include "targets/cuda/block/match_block.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "ir/storage.h"
#include "plan/sparsity.h"
#include "targets/cuda/block/prologue.h"
#include "targets/cuda/plan/product_input.h"
#include "targets/cuda/plan/shortcuts.h"

namespace pumice::cuda {
namespace {

/// The last epilogue's operands share the registers with the next piece's.
constexpr std::size_t kMostBlockOperands = 3;

bool is_square_conv(const Graph& graph, const Node& node, std::int64_t taps) {
  if (node.as<Conv>() == nullptr || graph.constant(node.inputs[1]) == nullptr ||
      graph.constant(node.inputs[2]) == nullptr)
    return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return weights.size() == 4 && weights[2] == Dim(taps) && weights[3] == Dim(taps) &&
         product(weights) != Dim(0);
}

bool is_plain_1x1(const Graph& graph, const Node& node, const Ints& strides = {1, 1}) {
  if (!is_square_conv(graph, node, 1)) return false;
  const Conv& conv = *node.as<Conv>();
  return conv.groups == 1 && conv.window.strides == strides && conv.window.pads_begin == Shape{0, 0} &&
         conv.window.pads_end == Shape{0, 0};
}

std::int64_t filters_of(const Graph& graph, const Node& conv) {
  return graph.type(conv.inputs[1]).shape[0].value();
}

void take_prologue(const Graph& graph, const Regions& regions, BlockMatch& match) {
  const std::optional<NodeId> before = private_producer(graph, regions, match.input);
  std::optional<PrologueMatch> found = before ? match_prologue(graph, graph.node(*before)) : std::nullopt;
  if (!before || !found) return;
  match.nodes.insert(match.nodes.begin(), *before);
  match.input = found->input;
  match.prologue = std::move(found->prologue);
}

/// A selection of evenly spaced channels, as any one or two are, has become a Slice.
void take_channel_slice(const Graph& graph, const Regions& regions, BlockMatch& match) {
  const std::optional<NodeId> before = private_producer(graph, regions, match.input);
  const Slice* slice = before ? graph.node(*before).as<Slice>() : nullptr;
  if (slice == nullptr || !slice->starts[1].is_static()) return;
  const ValueId whole = graph.node(*before).inputs[0];
  const Type& type = graph.type(whole);
  for (const int axis : {0, 2, 3})
    if (slice->sizes[axis] != type.shape[axis] || slice->steps[axis] != 1) return;
  const std::int64_t start = slice->starts[1].value(), step = slice->steps[1];
  const bool is_read_in_place = step == 1 && start % 8 == 0 && match.prologue.places.size() % 8 == 0;
  if (is_read_in_place || !type.shape[1].is_static() || !same_storage(type, graph.type(match.input))) return;
  Ints places(type.shape[1].value(), -1);
  for (std::int64_t i = 0; i < std::ssize(match.prologue.places); ++i)
    places[start + i * step] = match.prologue.places[i];
  match.nodes.insert(match.nodes.begin(), *before);
  match.input = whole;
  match.prologue.places = std::move(places);
}

/// Whether the middle of result (y, x)'s window is input (y, x) times the stride.
bool is_centred(const BlockMatch& match) {
  return match.middle->as<Conv>()->window.pads_begin == Shape{1, 1};
}

void take_shortcut(const Graph& graph, const Regions& regions, BlockMatch& match) {
  const NodeId last = match.nodes.back();
  const NodeId ending =
      is_fused_shortcut(graph, *match.last) ? graph.users(match.last->output()).front() : last;
  std::optional<ShortcutMatch> sum = match_shortcut(graph, graph.node(ending));
  if (!sum) return;
  const std::optional<NodeId> side = ending == last ? graph.producer(sum->shortcut->output()) : ending;
  if (!side || regions.is_claimed(*side) || graph.node(*side).inputs[0] != match.input ||
      !is_centred(match) || !is_plain_1x1(graph, graph.node(*side), match.middle->as<Conv>()->window.strides))
    return;
  match.shortcut = side;
  match.ending = ending;
  match.epilogue = std::move(sum->epilogue);
}

/// What the last epilogue reads, by the index of its terms.
std::map<int, ValueId> block_operands(const Graph& graph, const BlockMatch& match) {
  std::map<int, ValueId> operands;
  for (const Term& term : match.epilogue.terms)
    if (term.op == ScalarOp::Operand) operands[term.index] = graph.node(match.ending).inputs[term.index];
  return operands;
}

void set_block_shape(const Graph& graph, BlockMatch& match) {
  const Shape &input = graph.type(match.input).shape, &output = graph.type(match.last->output()).shape;
  BlockShape& shape = match.shape;
  shape.has_first = match.first != nullptr;
  shape.inputs = std::ssize(match.prologue.places);
  shape.first = shape.has_first ? filters_of(graph, *match.first) : shape.inputs;
  shape.middle = filters_of(graph, *match.middle);
  shape.outputs = filters_of(graph, *match.last);
  shape.stride = static_cast<int>(match.middle->as<Conv>()->window.strides[0]);
  shape.count = input[0], shape.height = input[2], shape.width = input[3];
  shape.out_height = output[2], shape.out_width = output[3];
  shape.has_shortcut = match.shortcut.has_value();
  for (const auto& [index, operand] : block_operands(graph, match))
    shape.operand_bytes += size_of(graph.type(operand).element);
}

std::optional<std::string> conv_obstacle(const Lowering& lowering, const Node& node, bool is_last) {
  const Graph& graph = lowering.graph();
  const Type &data = graph.type(node.inputs[0]), &weights = graph.type(node.inputs[1]);
  const std::string name = in_quotes(node.origin.name());
  if (data.quantization || weights.quantization) return fmt::format("{} is quantized", name);
  if (data.element != DataType::Float16 || weights.element != DataType::Float16)
    return fmt::format("{} does not run in FP16", name);
  if (lowering.context().options.sparsity != Sparsity::Off && weights.shape[1].value() >= 4 &&
      check_two_of_four(graph, node).value_or(Decision{}).applied)
    return fmt::format("{} is 2:4, and the kernel is dense", name);
  if (!is_last && !is_block_activation(node.as<Conv>()->epilogue))
    return fmt::format("more than an activation follows {}", name);
  const Storage& storage = lowering.storage();
  if (std::max(storage.most(data.count()), storage.most(graph.type(node.output()).count())) > INT32_MAX)
    return fmt::format("a tensor of {} may have more than 2^31 elements", name);
  return std::nullopt;
}

}  // namespace

std::vector<NodeId> BlockMatch::all_nodes() const {
  std::vector<NodeId> all = nodes;
  if (shortcut) all.push_back(*shortcut);
  return all;
}

std::optional<NodeId> private_producer(const Graph& graph, const Regions& regions, ValueId value) {
  const std::optional<NodeId> producer = graph.producer(value);
  const bool is_private = graph.users(value).size() == 1 && !graph.is_output(value);
  return producer && is_private && !regions.is_claimed(*producer) ? producer : std::nullopt;
}

std::optional<BlockMatch> match_block(const Graph& graph, const Regions& regions, NodeId last) {
  if (regions.is_claimed(last) || !is_plain_1x1(graph, graph.node(last))) return std::nullopt;
  const std::optional<NodeId> middle = private_producer(graph, regions, graph.node(last).inputs[0]);
  if (!middle || !is_square_conv(graph, graph.node(*middle), 3)) return std::nullopt;
  BlockMatch match{.nodes = {*middle, last},
                   .middle = &graph.node(*middle),
                   .last = &graph.node(last),
                   .ending = last,
                   .epilogue = graph.node(last).as<Conv>()->epilogue};
  const std::int64_t groups = match.middle->as<Conv>()->groups;
  match.shape.is_depthwise = groups > 1;
  if (groups > 1 && graph.type(match.middle->inputs[1]).count() != Dim(9 * groups)) return std::nullopt;

  match.input = match.middle->inputs[0];
  if (const auto first = private_producer(graph, regions, match.input);
      first && is_plain_1x1(graph, graph.node(*first))) {
    match.nodes.insert(match.nodes.begin(), *first);
    match.first = &graph.node(*first);
    match.input = match.first->inputs[0];
  } else if (groups == 1) {
    return std::nullopt;
  }
  const Dim& channels = graph.type(match.input).shape[1];
  if (!channels.is_static() || graph.type(match.input).count() == Dim(0)) return std::nullopt;
  match.prologue = no_prologue(channels.value());
  if (groups == 1) {
    take_prologue(graph, regions, match);
    take_channel_slice(graph, regions, match);
    take_shortcut(graph, regions, match);
  }
  set_block_shape(graph, match);
  return match;
}

std::optional<BlockMatch> match_basic_block(const Graph& graph, const Regions& regions, NodeId last) {
  auto keeps_size = [&](NodeId id) {
    if (regions.is_claimed(id) || !is_square_conv(graph, graph.node(id), 3)) return false;
    const Conv& conv = *graph.node(id).as<Conv>();
    return conv.groups == 1 && conv.window == Window{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  };
  if (!keeps_size(last)) return std::nullopt;
  const std::optional<NodeId> first = private_producer(graph, regions, graph.node(last).inputs[0]);
  if (!first || !keeps_size(*first)) return std::nullopt;
  BlockMatch match{.nodes = {*first, last},
                   .first = &graph.node(*first),
                   .middle = &graph.node(last),
                   .last = &graph.node(last),
                   .ending = last,
                   .epilogue = graph.node(last).as<Conv>()->epilogue,
                   .input = graph.node(*first).inputs[0],
                   .shape = {.is_basic = true}};
  const Dim& channels = graph.type(match.input).shape[1];
  if (!channels.is_static() || graph.type(match.input).count() == Dim(0)) return std::nullopt;
  match.prologue = no_prologue(channels.value());
  take_prologue(graph, regions, match);
  take_channel_slice(graph, regions, match);
  set_block_shape(graph, match);
  return match;
}

std::optional<std::string> block_obstacle(const Lowering& lowering, const BlockMatch& match) {
  const Graph& graph = lowering.graph();
  const Node* shortcut = match.shortcut ? &graph.node(*match.shortcut) : nullptr;
  for (const Node* node : {match.first, match.middle, match.last, shortcut})
    if (auto obstacle = node != nullptr
                            ? conv_obstacle(lowering, *node, node == match.last || node == shortcut)
                            : std::nullopt)
      return obstacle;
  const Window& window = match.middle->as<Conv>()->window;
  if (window.dilations != Ints{1, 1} || (window.strides != Ints{1, 1} && window.strides != Ints{2, 2}))
    return "its 3x3 is dilated, or has a stride other than 1 or 2";
  if (shortcut == nullptr && (match_shortcut(graph, *match.last) || is_fused_shortcut(graph, *match.last)))
    return "its last convolution shares a kernel with a shortcut that the block cannot take";
  if (block_operands(graph, match).size() > kMostBlockOperands)
    return fmt::format("its last epilogue reads more than {} tensors", kMostBlockOperands);
  return std::nullopt;
}

bool is_block_activation(const Expr& expr) {
  using enum ScalarOp;
  constexpr ScalarOp kFinite[] = {Accumulator, Constant, Neg,  Abs,  Relu,     Tanh,      Erf,
                                  Sigmoid,     Softplus, Silu, Gelu, GeluTanh, HardSwish, Add,
                                  Sub,         Mul,      Min,  Max,  LeakyRelu};
  return std::all_of(expr.terms.begin(), expr.terms.end(), [&](const Term& term) {
    if (term.op == Div) return expr.terms[term.args[1]].op == Constant;
    return std::find(std::begin(kFinite), std::end(kFinite), term.op) != std::end(kFinite);
  });
}

double separate_kernel_us(const Lowering& lowering, const Node& node) {
  constexpr double kLatencyCycles = 600, kShareOfPeak = 0.7;
  const Graph& graph = lowering.graph();
  const Target& target = lowering.target();
  auto amount = [&](const Dim& dim) { return static_cast<double>(lowering.storage().optimum(dim)); };
  double bytes = amount(graph.type(node.output()).bytes()), cycles = 0;
  for (const ValueId input : node.inputs) bytes += amount(graph.type(input).bytes());
  if (const auto* conv = node.as<Conv>()) {
    const double depth =
        amount(graph.type(node.inputs[1]).count()) / static_cast<double>(filters_of(graph, node));
    const int rate = conv->groups > 1     ? target.fp32_rate / 2
                     : target.has_wgmma() ? kWgmmaRate
                                          : target.tensor_rate;
    cycles =
        amount(graph.type(node.output()).count()) * depth / (kShareOfPeak * rate * target.multiprocessors);
    // Each thread block walks the reduction from end to end.
    cycles += depth;
  }
  return target.launch_us + target.microseconds(kLatencyCycles) +
         std::hypot(target.memory_us(bytes), target.microseconds(cycles));
}

double separate_kernels_us(const Lowering& lowering, const BlockMatch& match) {
  double apart = 0;
  for (const NodeId id : match.nodes) apart += separate_kernel_us(lowering, lowering.graph().node(id));
  // A shortcut costs about what it would alone, less its launch and the trip of its sums through memory.
  if (match.shortcut) {
    const Node& shortcut = lowering.graph().node(*match.shortcut);
    const auto sums =
        static_cast<double>(lowering.storage().optimum(lowering.graph().type(shortcut.output()).bytes()));
    apart += std::max(0.0, separate_kernel_us(lowering, shortcut) - lowering.target().launch_us -
                               lowering.target().memory_us(2 * sums));
  }
  return apart;
}

BlockLayer block_layer_of(const Graph& graph, const Node& node) {
  std::vector<float> bias = to_floats(decode(*graph.constant(node.inputs[2]), graph.type(node.inputs[2])));
  bias.resize(filters_of(graph, node), bias.front());
  return {*graph.constant(node.inputs[1]), std::move(bias), node.as<Conv>()->epilogue};
}

Images block_input(Lowering& lowering, const BlockMatch& match) {
  const Node reader{.inputs = {match.input}, .origin = lowering.graph().node(match.nodes.front()).origin};
  return images_for(lowering, reader, 1, Type{DataType::Float16});
}

void bind_epilogue(Lowering& lowering, const Node& node, ValueId result, Epilogue& epilogue) {
  const Graph& graph = lowering.graph();
  for (const Term& term : epilogue.expr.terms) {
    if (term.op != ScalarOp::Operand) continue;
    const ValueId value = node.inputs[term.index];
    if (auto values = constant_by_channel(graph, value, epilogue.channels()))
      epilogue.channel_operands[term.index] = std::move(*values);
    else
      epilogue.operands[term.index] =
          MatrixView(broadcast(lowering.view(value), graph.type(result).shape), 1);
  }
  epilogue.output = MatrixView(lowering.write(result, Layout::channels_last(graph.type(result).rank())), 1);
}

Epilogue block_epilogue(Lowering& lowering, const BlockMatch& match, std::vector<float> bias) {
  const Node& last = lowering.graph().node(match.ending);
  Epilogue epilogue{.expr = match.epilogue, .bias = std::move(bias)};
  bind_epilogue(lowering, last, last.output(), epilogue);
  return epilogue;
}

Layer block_layer(const Lowering& lowering, const BlockMatch& match) {
  const Graph& graph = lowering.graph();
  Layer layer = lowering.layer_of(graph.node(match.nodes.front()));
  for (std::size_t i = 1; i < match.nodes.size(); ++i)
    lowering.absorb(layer, graph.node(match.nodes[i]), graph.node(match.nodes[i - 1]).output());
  if (match.shortcut) lowering.absorb(layer, graph.node(*match.shortcut), match.last->output());
  const Layer last = lowering.layer_of(graph.node(match.ending));
  layer.operation = last.operation, layer.outputs = last.outputs, layer.sparsity = last.sparsity;
  layer.input_channels = match.shape.inputs, layer.output_channels = match.shape.outputs;
  layer.precision = "fp16";
  return layer;
}

}  // namespace pumice::cuda
