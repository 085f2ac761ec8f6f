// Which kernels a Conv or a MatMul gets.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/families/product/volume_input.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

const Rule kTensorCores("gpu-tensor-cores",
                        "A GPU's tuned kernels take convolutions of up to three dimensions with constant "
                        "float or INT8 weights, float matrix products, and attention with heads of up to "
                        "256. Any other product runs in a much slower kernel.");
const Rule kSparsityOff("sparse-off", "With --sparsity off no layer runs sparse.");

std::optional<Decision> why_no_tuned_kernel(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph();
  const Type &data = graph.type(node.inputs[0]), &weights = graph.type(node.inputs[1]);
  if (data.computed_as() != DataType::Float32)
    return kTensorCores.declined(fmt::format("it computes in {}", name_of(data.element)),
                                 "export it in float32");
  if (data.count() == Dim(0) || weights.count() == Dim(0)) return kTensorCores.declined("it sums nothing");
  const Storage& storage = lowering.storage();
  const bool is_volume = node.as<Conv>() != nullptr && data.rank() == 5 && is_static(weights.shape);
  // The kernels count pixels in an int, and the 16-byte chunks of their input too.
  for (const Type* type : {&data, &graph.type(node.output())}) {
    const std::int64_t elements =
        storage.most(type->count()) * (is_volume && type == &data ? most_unfolding(graph, node) : 1);
    const Dim& channels = node.as<Conv>() != nullptr ? type->shape[1] : type->shape.back();
    if (elements >
        (channels.lower_bound(storage.symbols) < 4 ? std::int64_t{1} << 30 : std::int64_t{1} << 32))
      return kTensorCores.declined(
          fmt::format("a tensor of it has {} elements, too many for 32-bit addresses", elements),
          "lower the batch");
  }
  if (node.as<Conv>() == nullptr) return std::nullopt;
  if (graph.constant(node.inputs[1]) == nullptr || graph.constant(node.inputs[2]) == nullptr)
    return kTensorCores.declined("its weights or its bias are not constants", "export them as initializers");
  if (data.rank() > 5) return kTensorCores.declined(fmt::format("it has {} spatial axes", data.rank() - 2));
  if (!data.shape[1].is_static())
    return kTensorCores.declined("its number of channels is not fixed", "fix it with --shape");
  if (is_volume && node.as<Conv>()->groups > 1 && weights.shape[1] == Dim(1) && !is_flat_filter(graph, node))
    return kTensorCores.declined("it is depthwise along three axes");
  return std::nullopt;
}

}  // namespace

Decision no_tensor_cores(std::string why) { return kTensorCores.declined(std::move(why)); }

bool has_constant_matrix(const Graph& graph, const Node& node) {
  const Type& weights = graph.type(node.inputs[1]);
  return graph.constant(node.inputs[1]) != nullptr && graph.constant(node.inputs[2]) != nullptr &&
         product(std::span(weights.shape).first(weights.rank() - 2)) == Dim(1) &&
         graph.type(node.inputs[0]).shape.back().is_static();
}

bool is_tuned_product(const Lowering& lowering, const Node& node) {
  const bool has_weights = node.as<Conv>() != nullptr ||
                           (node.as<MatMul>() != nullptr && has_constant_matrix(lowering.graph(), node));
  return has_weights && lowering.graph().type(node.output()).count() != Dim(0) &&
         !why_no_tuned_kernel(lowering, node);
}

void lower_product(Lowering& lowering, NodeId id) {
  const Node& node = lowering.graph().node(id);
  if (const auto reason = why_no_tuned_kernel(lowering, node)) return lowering.lower_as_loops(node, reason);
  if (node.as<MatMul>() != nullptr && !has_constant_matrix(lowering.graph(), node))
    return lower_batched_matmul(lowering, node);

  Product product(lowering, node);
  product.bind();
  const std::optional<Decision> obstacle = product.why_not_sparse();
  LayerSparsity sparsity = product.layer().sparsity.value_or(LayerSparsity());
  sparsity.permitted = !obstacle;
  product.layer().sparsity = sparsity;
  if (sparsity.pattern && obstacle)
    lowering.note(id, *obstacle);
  else if (sparsity.pattern && lowering.options().sparsity == Sparsity::Off)
    lowering.note(id,
                  kSparsityOff.declined("its weights are 2:4, but sparsity is off", "use --sparsity auto"));
  Layer plain = product.layer();
  product.add_job(product.list_candidates());
  lowering.set_plain([&] {
    lowering.add_job(std::move(plain),
                     {plain_candidate(product.problem(), lowering.storage(), lowering.target())});
  });
}

}  // namespace pumice::cuda
