// Arithmetic with a constant that the DLA does not broadcast -> a batch norm, or the constant written out.
#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

std::vector<float> broadcast_values(const Tensor& constant, const Ints& shape) {
  Ints own = constant.shape();
  own.insert(own.begin(), shape.size() - own.size(), 1);
  const std::vector<float> values = to_floats(constant);
  std::vector<float> all;
  for (std::int64_t position = 0, count = element_count(shape); position < count; ++position) {
    std::int64_t rest = position, offset = 0, stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] % own[axis] * stride;
      stride *= own[axis];
    }
    all.push_back(values[offset]);
  }
  return all;
}

bool lies_along_channels(const Tensor& constant, const Ints& shape) {
  const std::int64_t axis = 1 - (std::ssize(shape) - constant.rank());
  return constant.count() == 1 || (axis >= 0 && constant.shape()[axis] == constant.count());
}

Outcome arithmetic_as_scale(Preparation& p, const EditNode& node) {
  if (!is_one_of(node, {"Add", "Mul", "Max", "Min"}) || node.inputs.size() != 2 ||
      !p.falls_back(node, "dla-limit") || !p.is_activation(node.output()))
    return std::nullopt;
  const std::size_t data = p.is_activation(node.input(0)) ? 0 : 1;
  const std::optional<Tensor> constant = p.known(node.input(1 - data));
  Ints shape = p.shape(node.output());
  if (!constant || p.shape(node.input(data)) != shape || (shape.size() != 2 && shape.size() != 4) ||
      (constant->rank() == std::ssize(shape) && constant->shape()[0] != 1))
    return std::nullopt;
  shape[0] = 1;
  if (constant->count() == element_count(shape)) return std::nullopt;
  Replacement r(p, node);
  if (is_one_of(node, {"Add", "Mul"}) && lies_along_channels(*constant, shape)) {
    const Ints channels{shape[1]};
    const std::string own =
        r.floats(channels, broadcast_values(constant->reshaped({constant->count()}), channels));
    const std::string ones = r.floats(channels, std::vector<float>(shape[1], 1)),
                      zeros = r.floats(channels, std::vector<float>(shape[1]));
    r.finish(r.add("BatchNormalization",
                   {node.input(data), node.is("Mul") ? own : ones, node.is("Add") ? own : zeros, zeros, ones},
                   {{"epsilon", 0.0f}}));
    return "it becomes a batch norm";
  }
  if (element_count(shape) > kMostMadeWeights) return p.decline(node, "its constant would be too large");
  r.finish(r.add(node.op_type, {node.input(data), r.floats(shape, broadcast_values(*constant, shape))}));
  return "its constant is written out for every element";
}

}  // namespace

const DlaRewrite kArithmeticAsScale{
    {"prepare-scale",
     "An Add or a Mul with a constant that the DLA does not broadcast becomes a "
     "batch norm. Any other such constant is written out for every element."},
    arithmetic_as_scale};

}  // namespace pumice::prepare
