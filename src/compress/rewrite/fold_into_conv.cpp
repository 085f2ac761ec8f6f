#include "compress/rewrite/fold_into_conv.h"

#include <algorithm>
#include <cmath>

namespace pumice {
namespace {

/// y = x * factor + term, for each channel.
struct ChannelAffine {
  std::vector<float> factors, terms;
};

/// A value for each channel, if the constant broadcasts to `shape` along no other axis.
std::optional<std::vector<float>> channel_values(const std::optional<Tensor>& constant, const Ints& shape) {
  if (!constant || constant->rank() > std::ssize(shape)) return std::nullopt;
  const std::vector<float> values = to_floats(*constant);
  if (values.size() == 1) return std::vector(shape[1], values[0]);
  const std::int64_t axis = 1 - (std::ssize(shape) - constant->rank());
  if (axis < 0 || constant->shape()[axis] != shape[1] || constant->count() != shape[1]) return std::nullopt;
  return values;
}

std::optional<ChannelAffine> batch_norm_affine(const Editor& editor, const EditNode& node,
                                               std::int64_t channels) {
  if (node.outputs.size() != 1 || node.integer("training_mode", 0) != 0) return std::nullopt;
  std::vector<std::vector<float>> parts;
  for (std::size_t index = 1; index <= 4; ++index) {
    const std::optional<Tensor> part = editor.constant(node.input(index));
    if (!part || part->count() != channels) return std::nullopt;
    parts.push_back(to_floats(*part));
  }
  ChannelAffine affine;
  for (std::int64_t c = 0; c < channels; ++c) {
    affine.factors.push_back(parts[0][c] / std::sqrt(parts[3][c] + node.real("epsilon", 1e-5f)));
    affine.terms.push_back(parts[1][c] - parts[2][c] * affine.factors[c]);
  }
  return affine;
}

std::optional<ChannelAffine> affine_of(const Editor& editor, const EditNode& node, std::size_t data,
                                       const Ints& shape) {
  if (node.is("BatchNormalization"))
    return data == 0 ? batch_norm_affine(editor, node, shape[1]) : std::nullopt;
  const auto values = channel_values(editor.constant(node.input(1 - data)), shape);
  if (!values || node.has("axis") || (node.is("Div") && data != 0)) return std::nullopt;
  ChannelAffine affine;
  for (const float value : *values) {
    const float sign = node.is("Sub") && data == 1 ? -1 : 1;
    affine.factors.push_back(node.is("Mul") ? value : node.is("Div") ? 1 / value : sign);
    affine.terms.push_back(node.is("Add") ? value : node.is("Sub") ? -sign * value : 0);
  }
  return affine;
}

void scale_filters(const EditNode& conv, const Ints& shape, const std::vector<float>& factors,
                   std::vector<float>& weights) {
  const std::int64_t taps = element_count(std::span(shape).subspan(2));
  const std::int64_t rows_in_group = shape[0] / conv.integer("group", 1);
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::int64_t row = i / taps / shape[1], column = i / taps % shape[1];
    weights[i] *= factors[conv.is("Conv") ? row : row / rows_in_group * shape[1] + column];
  }
}

bool are_finite(const Tensor& tensor) {
  const std::vector<float> values = to_floats(tensor);
  return std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); });
}

}  // namespace

const EditNode* fold_affine_into_conv(Editor& editor, const EditNode& node) {
  if (!is_one_of(node, {"BatchNormalization", "Mul", "Div", "Add", "Sub"}) ||
      !editor.tensors.has(node.output()))
    return nullptr;
  onnx::edit::Model& model = editor.model;
  const std::size_t data = editor.constant(node.input(0)) ? 1 : 0;
  const EditNode* conv = model.producer(node.input(data));
  if (conv == nullptr || !is_one_of(*conv, {"Conv", "ConvTranspose"}) ||
      model.only_user(conv->output()) == nullptr || !editor.tensors.has(conv->output()))
    return nullptr;
  const Ints shape = editor.tensors.shape(conv->output());
  const std::optional<Tensor> weights = editor.constant(conv->input(1));
  if (!weights || weights->type() == DataType::Float64) return nullptr;
  const std::optional<Tensor> old_bias =
      conv->input(2).empty() ? Tensor(weights->type(), {shape[1]}) : editor.constant(conv->input(2));
  const std::optional<ChannelAffine> affine = affine_of(editor, node, data, shape);
  if (!old_bias || !affine) return nullptr;

  std::vector<float> values = to_floats(*weights), bias = to_floats(*old_bias);
  scale_filters(*conv, weights->shape(), affine->factors, values);
  for (std::size_t c = 0; c < bias.size(); ++c) bias[c] = bias[c] * affine->factors[c] + affine->terms[c];
  const Tensor new_weights = float_tensor(weights->shape(), values).cast(weights->type());
  const Tensor new_bias = float_tensor({shape[1]}, bias).cast(weights->type());
  if (!are_finite(new_weights) || !are_finite(new_bias)) return nullptr;
  model.set_constant_input(*conv, 1, new_weights);
  model.set_constant_input(*conv, 2, new_bias);
  // The tensor that remains holds the node's values, so it has that name, as a calibration cache would.
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it outlives the node.
  const std::string output = node.output();
  model.remove(node);
  model.rename(conv->output(), output);
  return conv;
}

}  // namespace pumice
