// softmax -> product with one output, along the same axis -> kernels/generic/expectation.cuh.
#include <fmt/core.h>

#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kExpectation(
    "gpu-expectation",
    "A softmax over a few bins and the weighted sum of its shares, by which detectors decode their "
    "boxes, run as one kernel where that is faster.");

/// A thread holds all of a row.
constexpr std::int64_t kMostBins = 64;

KernelCall write_expectation(const MatrixView& x, const ConvProblem& problem, Storage& storage) {
  constexpr int kThreads = 128;
  const int lanes = kVectorBytes / x.view.element_bytes();
  KernelWriter writer(storage, "generic/expectation.cuh");
  writer.constant("kBins", x.columns().value());
  writer.constant("kReadLanes", lanes);
  writer.integer("rows", x.rows());
  writer.pointer("weights", fmt::format("const {}", device_type(type_of(problem.arithmetic).element)),
                 storage.add_constant([filter = problem.filter] { return filter->rows(); }));
  write_reader(writer, "x", x, lanes);
  write_epilogue(writer, problem.epilogue, 1, 1);
  write_direct_access(writer, problem.epilogue, 1);
  return writer.finish("  expectation(p);", {ceil_div(x.rows(), Dim(kThreads)), kThreads});
}

Obstacle lower_expectation(Lowering& lowering, const Node& softmax, const Node& sum) {
  Product product(lowering, sum);
  const std::shared_ptr<ConvProblem> problem = product.problem();
  const MatrixView x(lowering.view(softmax.inputs[0]), softmax.as<Softmax>()->axis);
  for (int axis = 0; sum.as<Conv>() != nullptr && axis < x.view.rank() - 2; ++axis)
    if (!filter_axis_of(lowering.graph(), sum, axis).is_trivial()) return "the sum has a stride or padding";
  if (x.columns().value() > kMostBins)
    return fmt::format("it has {} bins, and the kernel takes {}", x.columns().value(), kMostBins);
  if (problem->multiplies_codes()) return "its shares are quantized";

  bind_epilogue(lowering, sum, sum.output(), problem->epilogue);
  Layer& layer = product.layer();
  lowering.absorb(layer, softmax, softmax.output());
  constexpr double kInstructionsForBin = 14;
  const Target& target = lowering.target();
  const double cycles = static_cast<double>(lowering.storage().optimum(x.view.type.count())) *
                        kInstructionsForBin / target.fp32_rate / target.multiprocessors;
  product.add_job(
      {{.label = "expectation",
        .estimated_us = target.time_us({cycles, layer.bytes, Work::Overlap::Some, target.load_cycles}),
        .write = [=](Storage& into) { return write_expectation(x, *problem, into); }}});
  return std::nullopt;
}

}  // namespace

void propose_expectations(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& sum = graph.node(id);
    if (!is_tuned_product(lowering, sum)) continue;
    const Shape& shares = graph.type(sum.inputs[0]).shape;
    const int axis = sum.as<Conv>() != nullptr ? 1 : static_cast<int>(shares.size()) - 1;
    if (graph.type(sum.inputs[1]).count() != shares[axis] || graph.type(sum.output()).shape[axis] != Dim(1))
      continue;
    Match match(graph, id);
    const Node* softmax = match.take_before([&](const Node& node) {
      return node.as<Softmax>() != nullptr && node.as<Softmax>()->axis == axis &&
             !node.as<Softmax>()->logarithm;
    });
    if (softmax != nullptr)
      match.propose(lowering, kExpectation, id, [&] { return lower_expectation(lowering, *softmax, sum); });
  }
}

}  // namespace pumice::cuda
