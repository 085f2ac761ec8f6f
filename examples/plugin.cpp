// A plugin with one custom operator, example:Roll, which rotates its input's last axis by `shift` places.
// See docs/plugins.md.
#include "pumice/plugin.h"

#include <stdexcept>

namespace {

using pumice::OperatorAttributes;
using pumice::Tensor;
using pumice::TensorType;

std::int64_t shift_of(const OperatorAttributes& attributes) {
  const auto found = attributes.find("shift");
  return found == attributes.end() ? 1 : found->second.integers.at(0);
}

std::vector<TensorType> infer_roll(const std::vector<TensorType>& inputs,
                                   const OperatorAttributes& /*attributes*/) {
  if (inputs.size() != 1 || inputs[0].type != pumice::DataType::Float32 || inputs[0].shape.empty())
    throw std::invalid_argument("Roll takes one tensor of floats, with at least one axis");
  return inputs;
}

void run_roll(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
              const OperatorAttributes& attributes) {
  const std::span<float> from = inputs[0].elements<float>(), to = outputs[0].elements<float>();
  const std::int64_t width = inputs[0].shape().back(), shift = shift_of(attributes);
  for (std::int64_t index = 0; index < outputs[0].count(); ++index) {
    const std::int64_t column = index % width;
    to[index] = from[index - column + ((column - shift) % width + width) % width];
  }
}

std::string roll_on_gpu(const OperatorAttributes& attributes) {
  return "const i64 shift = " + std::to_string(shift_of(attributes)) + R"(;
    const i64 width = input0_shape[sizeof input0_shape / sizeof(i64) - 1], column = index % width;
    output0[index] = input0[index - column + ((column - shift) % width + width) % width];)";
}

}  // namespace

void pumice_register_operators() {
  pumice::register_operator({.domain = "example",
                             .name = "Roll",
                             .infer = infer_roll,
                             .run = run_roll,
                             .cuda_source = roll_on_gpu});
}
