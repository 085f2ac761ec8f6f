// A factor for each channel -> 1x1 convolution -> one kernel, which scales its input as it loads it.
#include <algorithm>
#include <cmath>

#include "ir/half_range.h"
#include "passes/rewriting.h"
#include "targets/cuda/families/block/prologue.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kScaledInput(
    "gpu-scaled-input",
    "The multiplication that ends a squeeze-and-excite step, or a batch norm with its ReLU, runs inside "
    "the 1x1 convolution after it, in FP16, where that is faster.");

/// The images, and then the gate.
std::optional<std::pair<ValueId, ValueId>> gated_images(const Graph& graph, const Node& node) {
  auto factors = binary_inputs(node, ScalarOp::Mul);
  const Shape& shape = graph.type(node.output()).shape;
  if (!factors || shape.size() != 4) return std::nullopt;
  if (graph.type(factors->first).shape != shape) std::swap(factors->first, factors->second);
  const bool matches = graph.type(factors->first).shape == shape &&
                       graph.type(factors->second).shape == Shape{shape[0], shape[1], 1, 1};
  return matches ? factors : std::nullopt;
}

/// The images, and their batch norm as a scale and a shift.
std::optional<PrologueMatch> normalised_images(const Graph& graph, const Node& node) {
  std::optional<PrologueMatch> match =
      node.as<Pointwise>() != nullptr ? match_prologue(graph, node) : std::nullopt;
  const std::optional<BlockPrologue> line = match ? as_scale_and_shift(match->prologue) : std::nullopt;
  if (!line) return std::nullopt;
  // A slimmed residual network gathers its channels before the ReLU, which the kernel cannot. So of norms
  // with a ReLU only a DenseNet's, after a Concat, are taken: otherwise pruning a network would make it
  // slower.
  const std::optional<NodeId> maker = graph.producer(match->input);
  const bool follows_concat = maker && graph.node(*maker).as<Concat>() != nullptr;
  if (line->expr.result().op == ScalarOp::Relu && !follows_concat) return std::nullopt;
  return PrologueMatch{match->input, *line};
}

MatrixView constant_halves(std::vector<float> values, const Dim& images, Storage& storage) {
  values.resize(round_up(std::ssize(values), kVectorBytes / 2));
  const Shape shape{std::ssize(values)};
  const View row = storage.add_constant(float_tensor({std::ssize(values)}, values).cast(DataType::Float16),
                                        {DataType::Float16, shape});
  return {broadcast(row, {images, shape[0]}), 1};
}

Obstacle lower_scaled_input(Lowering& lowering, const Node& before, const Node& conv) {
  const Graph& graph = lowering.graph();
  Product product(lowering, conv);
  ConvProblem& problem = *product.problem();
  const auto gated = gated_images(graph, before);
  const std::optional<PrologueMatch> norm = gated ? std::nullopt : normalised_images(graph, before);
  const ValueId images = gated ? gated->first : norm.value().input;
  for (const ValueId value : {images, gated ? gated->second : images, before.output()})
    if (graph.type(value).element != DataType::Float16 || problem.arithmetic != Arithmetic::Fp16)
      return "it is not all in FP16";
  product.bind();
  const std::optional<Images> input = Images::of(lowering.view(images), 1, lowering.storage());
  if (input) problem.input = *input;
  if (!input || !problem.is_pointwise() || problem.groups != 1)
    return "the convolution is not a plain 1x1 one of images that lie channels last";

  if (gated) {
    problem.scaling = {.factor = MatrixView(lowering.view(gated->second), 1)};
  } else {
    const BlockPrologue& line = norm.value().prologue;
    const auto largest = [&](int operand) {
      return std::ranges::max(line.operands.at(operand), {}, [](float x) { return std::fabs(x); });
    };
    if (!(std::fabs(largest(0)) >= kSmallestNormalHalf && std::fabs(largest(0)) <= kLargestHalf &&
          std::fabs(largest(1)) <= kLargestHalf))
      return "FP16 cannot hold its scales and shifts";
    problem.scaling = {constant_halves(line.operands.at(0), input->count, lowering.storage()),
                       constant_halves(line.operands.at(1), input->count, lowering.storage()),
                       line.expr.result().op == ScalarOp::Relu,
                       graph.value(images).watch == OverflowWatch::Reads};
  }
  lowering.absorb(product.layer(), before, before.output());
  product.layer().outputs = lowering.layer_of(conv).outputs;
  product.add_job(product.list_candidates());
  return std::nullopt;
}

}  // namespace

void propose_scaled_inputs(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  const auto scales_channels = [&](const Node& node) {
    return gated_images(graph, node) || normalised_images(graph, node);
  };
  for (const NodeId id : lowering.order()) {
    const Node& conv = graph.node(id);
    if (conv.as<Conv>() == nullptr || !is_tuned_product(lowering, conv)) continue;
    const Shape& weights = graph.type(conv.inputs[1]).shape;
    if (weights.size() != 4 || weights[2] * weights[3] != Dim(1)) continue;
    Match match(graph, id);
    if (const Node* before = match.take_before(scales_channels))
      match.propose(lowering, kScaledInput, id, [&] { return lower_scaled_input(lowering, *before, conv); });
  }
}

}  // namespace pumice::cuda
