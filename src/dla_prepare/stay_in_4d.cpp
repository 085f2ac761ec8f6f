// gemm(flatten(x)) -> flatten(conv(x)), and f(flatten(x)) -> flatten(f(x)). So the Flatten sinks to the
// model's end, or meets the Reshape that undoes it.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// A [batch, features] tensor, and the 4-D one that has the same elements.
struct Flattened {
  std::string rows, image;
  Ints image_shape;
};

/// One value for each of `count` features, if that is what the constant gives them.
std::optional<std::vector<float>> feature_values(const std::optional<Tensor>& constant, std::int64_t count) {
  if (!constant || constant->rank() > 2) return std::nullopt;
  const std::vector<float> values = to_floats(*constant);
  if (values.size() == 1) return std::vector(count, values[0]);
  return constant->count() == count && constant->shape().back() == count ? std::optional(values)
                                                                         : std::nullopt;
}

std::optional<Convolution> product_as_convolution(const Preparation& p, const EditNode& node,
                                                  const Ints& image) {
  const std::optional<Tensor> matrix = p.constant(node.input(1));
  if (!matrix || matrix->rank() != 2 || node.integer("transA", 0) != 0 ||
      std::max(image[2], image[3]) > kWidestFilter)
    return std::nullopt;
  const bool has_filter_rows = node.integer("transB", 0) != 0;
  const std::int64_t filters = matrix->shape()[has_filter_rows ? 0 : 1],
                     depth = matrix->shape()[has_filter_rows ? 1 : 0];
  Convolution conv(filters, image[1], image[2], image[3]);
  const std::vector<float> values = to_floats(*matrix);
  const float alpha = node.real("alpha", 1);
  for (std::int64_t k = 0; k < filters; ++k)
    for (std::int64_t i = 0; i < depth; ++i)
      conv.weights[k * depth + i] = alpha * values[has_filter_rows ? k * depth + i : i * filters + k];
  if (node.input(2).empty()) return conv;
  const std::optional<std::vector<float>> bias = feature_values(p.constant(node.input(2)), filters);
  if (!bias) return std::nullopt;
  for (const float value : *bias) conv.bias.push_back(value * node.real("beta", 1));
  return conv;
}

/// Gives the node's result in 4-D, or nothing where it has no such form.
std::string in_4d(const Preparation& p, Replacement& r, const EditNode& node, const Flattened& from) {
  const Ints& shape = from.image_shape;
  std::vector<std::string> inputs = node.inputs;
  std::replace(inputs.begin(), inputs.end(), from.rows, from.image);
  if (is_one_of(node, {"Gemm", "MatMul"})) {
    const std::optional<Convolution> conv = product_as_convolution(p, node, shape);
    return conv && inputs[0] == from.image ? add_convolution(r, from.image, *conv) : "";
  }
  if (is_plain_activation(node)) return r.add(node.op_type, inputs, node.attributes);
  if (shape[2] * shape[3] != 1 || node.outputs.size() != 1) return {};
  if (node.is("BatchNormalization")) return r.add(node.op_type, inputs, node.attributes);
  if (node.is("Softmax") && p.takes("Softmax") && std::abs(node.integer("axis", 1)) == 1)
    return r.add("Softmax", inputs, {{"axis", 1}});
  if (!is_one_of(node, {"Add", "Sub", "Mul", "Div"})) return {};
  for (std::string& input : inputs) {
    if (input == from.image) continue;
    const std::optional<std::vector<float>> values = feature_values(p.constant(input), shape[1]);
    if (!values) return {};
    input = r.floats({1, shape[1], 1, 1}, *values);
  }
  return r.add(node.op_type, inputs);
}

/// Takes the Flatten past one reader, and gives the Flatten that then follows that reader.
std::optional<Flattened> sink_past(Preparation& p, const EditNode& reader, const Flattened& from) {
  if (!reader.domain.empty() || !p.is_activation(reader.output())) return std::nullopt;
  const Ints& rows = p.shape(reader.output());
  if (rows.size() != 2) return std::nullopt;
  Replacement r(p, reader);
  const std::string image = in_4d(p, r, reader, from);
  if (image.empty()) return std::nullopt;
  r.finish(image);
  // The node keeps its name, and the Flatten takes its output's.
  EditNode moved = *p.model.producer(reader.output());
  moved.outputs = {image};
  p.model.update(std::move(moved));
  p.model.add({p.model.new_name(reader.name + "_flatten"), "Flatten", {image}, {reader.output()}});
  return Flattened{reader.output(), image,
                   is_one_of(reader, {"Gemm", "MatMul"}) ? Ints{rows[0], rows[1], 1, 1} : from.image_shape};
}

bool is_reshaping(const EditNode* node) {
  return node != nullptr && is_one_of(*node, {"Flatten", "Reshape", "Squeeze", "Unsqueeze"});
}

/// The nearest 4-D tensor that the node's output is reshaped from.
std::string image_before(const Preparation& p, const EditNode* node) {
  for (; is_reshaping(node); node = p.model.producer(node->input(0)))
    if (p.is_image(node->input(0))) return node->input(0);
  return {};
}

Outcome stay_in_4d(Preparation& p, const EditNode& node) {
  const std::string image = image_before(p, &node);
  if (image.empty() || !p.falls_back(node)) return std::nullopt;
  const Ints& shape = p.shape(node.output());
  if (shape == p.shape(image)) {
    p.model.bypass(node, image);
    return "it undoes an earlier reshape, and is removed";
  }
  if (shape.size() != 2 || shape[0] != p.shape(image)[0]) return std::nullopt;
  Outcome outcome;
  for (std::vector<Flattened> pending{{node.output(), image, p.shape(image)}}; !pending.empty();) {
    const Flattened from = pending.back();
    pending.pop_back();
    for (const EditNode* reader : p.readers(from.rows)) {
      const std::optional<Flattened> next = sink_past(p, *reader, from);
      if (!next) continue;
      pending.push_back(*next);
      outcome = "it moves behind the layers after it, which stay in 4-D";
    }
  }
  if (outcome || !p.model.is_pinned(node.output())) return outcome;
  return p.decline(node, "it gives an output its shape; take that output in 4-D to be rid of it");
}

}  // namespace

const DlaRewrite kStayIn4d{{"prepare-4d",
                            "A Gemm or a MatMul of a flattened image becomes a Conv, and the Flatten moves "
                            "behind it and its activation."},
                           stay_in_4d};

}  // namespace pumice::prepare
