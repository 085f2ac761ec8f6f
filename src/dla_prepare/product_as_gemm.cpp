// MatMul(x, w) -> Gemm(x, w, 0), which TensorRT makes a fully connected layer in every release.
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome product_as_gemm(Preparation& p, const EditNode& node) {
  if (!node.is("MatMul") || !p.falls_back(node, "dla-operator") || !p.is_activation(node.input(0)) ||
      p.shape(node.input(0)).size() != 2 || p.shape(node.input(1)).size() != 2 || !p.constant(node.input(1)))
    return std::nullopt;
  const std::int64_t columns = p.shape(node.output())[1];
  Replacement r(p, node);
  r.finish(r.add("Gemm", {node.input(0), node.input(1), r.floats({columns}, std::vector<float>(columns))}));
  return "it becomes a Gemm";
}

}  // namespace

const DlaRewrite kProductAsGemm{
    {"prepare-gemm", "Where the DLA takes no MatMul, one of two matrices becomes a Gemm."}, product_as_gemm};

}  // namespace pumice::prepare
