#include "dla_prepare/convolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "onnx/auto_pad.h"

namespace pumice::prepare {
namespace {

Attributes attributes_of(const Convolution& conv) {
  return {{"kernel_shape", Ints{conv.shape[2], conv.shape[3]}},
          {"strides", conv.strides},
          {"dilations", conv.dilations},
          {"pads", conv.pads},
          {"group", conv.groups}};
}

}  // namespace

Sliding sliding_of(const Preparation& preparation, const EditNode& node, const Ints& window) {
  Sliding sliding{node.integers("strides", {1, 1}), node.integers("dilations", {1, 1}),
                  node.integers("pads", {0, 0, 0, 0})};
  const std::string how = node.text("auto_pad", "NOTSET");
  if (how == "VALID") sliding.pads = {0, 0, 0, 0};
  if (!how.starts_with("SAME")) return sliding;
  for (const int axis : {0, 1}) {
    const Dim needed = onnx::same_padding(preparation.shape(node.input(0))[2 + axis], window[axis],
                                          sliding.strides[axis], sliding.dilations[axis]);
    const std::int64_t total = std::max<std::int64_t>(needed.value(), 0);
    sliding.pads[axis] = onnx::padding_before(total, how).value();
    sliding.pads[2 + axis] = total - sliding.pads[axis];
  }
  return sliding;
}

Convolution Convolution::with_filters(const Ints& chosen) const {
  Convolution part(std::ssize(chosen), shape[1], shape[2], shape[3]);
  static_cast<Sliding&>(part) = *this;
  part.groups = groups;
  const std::int64_t size = shape[1] * shape[2] * shape[3];
  for (std::int64_t i = 0; i < std::ssize(chosen); ++i) {
    std::copy_n(weights.begin() + chosen[i] * size, size, part.weights.begin() + i * size);
    if (!bias.empty()) part.bias.push_back(bias[chosen[i]]);
  }
  return part;
}

std::optional<Ints> Convolution::copied_channels() const {
  if (shape[2] * shape[3] * groups != 1 || strides != Ints{1, 1} || pads != Ints(4) || !bias.empty())
    return std::nullopt;
  Ints copied;
  for (std::int64_t filter = 0; filter < filters(); ++filter) {
    const auto row = std::span(weights).subspan(filter * shape[1], shape[1]);
    const auto one = std::find(row.begin(), row.end(), 1.0f);
    if (one == row.end() || std::count(row.begin(), row.end(), 0.0f) != shape[1] - 1) return std::nullopt;
    copied.push_back(one - row.begin());
  }
  return copied;
}

dla::BufferNeed Convolution::buffer_need(std::int64_t input_width) const {
  return {channels(), input_width, shape[2], shape[3], dilations[0]};
}

std::optional<std::string> Convolution::obstacle(std::int64_t input_width) const {
  for (const int axis : {0, 1})
    if (shape[2 + axis] > kWidestFilter || strides[axis] > kLongestStride ||
        std::max(pads[axis], pads[2 + axis]) >= shape[2 + axis])
      return fmt::format(
          "its equal is a Conv with a filter of {}x{}, a stride of {} and padding of {}, beyond the DLA's "
          "limits",
          shape[2], shape[3], shape_text(strides), shape_text(pads));
  if (buffer_need(input_width).fits()) return std::nullopt;
  return "its equal is a Conv that does not fit the buffer: " + buffer_need(input_width).text();
}

std::optional<Convolution> read_convolution(const Preparation& preparation, const EditNode& node) {
  if (!node.is("Conv") || !preparation.is_image(node.input(0))) return std::nullopt;
  const std::optional<Tensor> weights = preparation.constant(node.input(1)),
                              bias = preparation.constant(node.input(2));
  if (!weights || weights->count() == 0 || weights->type() == DataType::Float64 ||
      (!bias && !node.input(2).empty()))
    return std::nullopt;
  Convolution conv(0, 0, 0, 0);
  conv.shape = weights->shape();
  conv.weights = to_floats(*weights);
  if (bias) conv.bias = to_floats(*bias);
  conv.groups = node.integer("group", 1);
  static_cast<Sliding&>(conv) = sliding_of(preparation, node, {conv.shape[2], conv.shape[3]});
  return conv;
}

void write_convolution(Preparation& preparation, const EditNode& node, const std::string& input,
                       const Convolution& conv) {
  const DataType type = preparation.constant(node.input(1)).value().type();
  EditNode edited = node;
  edited.inputs[0] = input;
  edited.attributes = attributes_of(conv);
  preparation.model.update(std::move(edited));
  preparation.model.set_constant_input(node, 1, float_tensor(conv.shape, conv.weights).cast(type));
  if (!conv.bias.empty())
    preparation.model.set_constant_input(node, 2, float_tensor({conv.filters()}, conv.bias).cast(type));
}

std::string add_convolution(Replacement& replacement, const std::string& input, const Convolution& conv) {
  std::vector<std::string> inputs{input, replacement.floats(conv.shape, conv.weights)};
  if (!conv.bias.empty()) inputs.push_back(replacement.floats({conv.filters()}, conv.bias));
  return replacement.add("Conv", std::move(inputs), attributes_of(conv));
}

Outcome replace_by_fixed(Preparation& preparation, const EditNode& node, const std::string& input,
                         const Convolution& conv) {
  if (std::optional<std::string> why = conv.obstacle(preparation.shape(input)[3]))
    return preparation.decline(node, *why);
  Replacement replacement(preparation, node);
  replacement.finish(add_convolution(replacement, input, conv));
  preparation.fixed.insert(node.output());
  return fmt::format("it becomes a {}x{} Conv with fixed weights", conv.shape[2], conv.shape[3]);
}

Ints counting_from(std::int64_t first, std::int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace pumice::prepare
