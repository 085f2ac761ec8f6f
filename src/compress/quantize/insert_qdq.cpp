#include <algorithm>
#include <cmath>

#include "compress/calibration.h"
#include "compress/quantize/placement.h"
#include "compress/quantize/weights.h"
#include "ir/type.h"

namespace pumice::qdq {
namespace {

/// It starts the doc string of a QuantizeLinear, and a calibration cache follows. Other tools ignore it.
constexpr std::string_view kSpareScalesHeading = "The scales of the tensors that have no Q/DQ nodes:\n";

/// In the type of the values that they scale. None may round to zero.
Tensor scales_as(DataType type, const Ints& shape, std::vector<float> scales) {
  constexpr float kSmallestHalf = 0x1p-24f;
  if (type == DataType::Float16)
    for (float& scale : scales) scale = std::ceil(scale / kSmallestHalf) * kSmallestHalf;
  return float_tensor(shape, scales).cast(type);
}

class QdqWriter {
 public:
  QdqWriter(const Editor& editor, const Codes& codes, bool float_weights)
      : model(editor.model), editor_(editor), codes_(codes), float_weights_(float_weights) {}

  void quantize_weights(const EditNode& layer) {
    const std::string& name = layer.input(1);
    const int axis = output_channel_axis(layer, static_cast<int>(editor_.tensors.shape(name).size()));
    std::string& dequantized = weights_[{name, axis}];
    if (dequantized.empty()) {
      const Tensor weights = editor_.constant(name).value();
      const Tensor scales =
          scales_as(weights.type(), {weights.shape()[axis]}, channel_scales(weights, axis, codes_));
      const Scaling scaling = add_scaling(name, scales, {{"axis", axis}});
      const Type storage{codes_.type, {}, Quantization{to_floats(scales), axis}};
      dequantized = add_dequantize(
          name,
          float_weights_
              ? add_quantize(name, model.constant(name) ? name : model.add_constant(name, weights), scaling)
              : model.add_constant(name + "_quantized", encode(weights.cast(DataType::Float32), storage)),
          scaling);
    }
    model.set_input(layer, 1, dequantized);
  }

  void quantize_activation(const std::string& name, const QuantizedTensor& tensor) {
    const float scale = tensor.scale * (kInt8Codes.largest / codes_.largest);
    const Scaling scaling = add_scaling(name, scales_as(editor_.tensors.type(name), {}, {scale}), {});
    if (tensor.is_output) {
      const std::string codes =
          add_quantize(name, divert_output(model, *model.producer(name), name), scaling);
      model.add({model.new_name(name + "_DequantizeLinear"),
                 "DequantizeLinear",
                 {codes, scaling.scale, scaling.zero_point},
                 {name}});
      return;
    }
    const std::string dequantized = add_dequantize(name, add_quantize(name, name, scaling), scaling);
    for (const int id : tensor.readers) {
      EditNode reader = model.node(id);
      std::replace(reader.inputs.begin(), reader.inputs.end(), name, dequantized);
      model.update(std::move(reader));
    }
  }

  void note_spare_scales(const TensorNumbers& scales) {
    const std::vector<const EditNode*> nodes = model.nodes();
    const auto first = std::ranges::find_if(nodes, [](const EditNode* node) { return is_quantize(*node); });
    if (scales.empty() || first == nodes.end()) return;
    EditNode noted = **first;
    noted.doc = std::string(kSpareScalesHeading) + calibration_cache_text({.scales = scales});
    model.update(std::move(noted));
  }

  onnx::edit::Model model;

 private:
  using Attributes = std::map<std::string, onnx::edit::AttributeValue>;
  struct Scaling {
    std::string scale, zero_point;
    Attributes attributes;
  };

  Scaling add_scaling(const std::string& name, const Tensor& scales, Attributes attributes) {
    return {model.add_constant(name + "_scale", scales),
            model.add_constant(name + "_zero_point", Tensor(codes_.type, scales.shape())),
            std::move(attributes)};
  }

  std::string add_node(const std::string& op_type, const std::string& name, const std::string& input,
                       const std::string& suffix, const Scaling& scaling) {
    return model
        .add({model.new_name(name + "_" + op_type),
              op_type,
              {input, scaling.scale, scaling.zero_point},
              {model.new_name(name + suffix)},
              scaling.attributes})
        .output();
  }

  std::string add_quantize(const std::string& name, const std::string& values, const Scaling& scaling) {
    return add_node("QuantizeLinear", name, values, "_quantized", scaling);
  }

  std::string add_dequantize(const std::string& name, const std::string& codes, const Scaling& scaling) {
    return add_node("DequantizeLinear", name, codes, "_dequantized", scaling);
  }

  const Editor& editor_;
  Codes codes_;
  bool float_weights_;
  /// Layers that share weights share their codes.
  std::map<std::pair<std::string, int>, std::string> weights_;
};

}  // namespace

onnx::edit::Model with_qdq(const Editor& editor, const Placement& placement, bool float_weights) {
  QdqWriter writer(editor, placement.codes, float_weights);
  for (const int id : placement.layers) writer.quantize_weights(editor.model.node(id));
  for (const auto& [name, tensor] : placement.tensors) writer.quantize_activation(name, tensor);
  writer.model.remove_dead_code();
  writer.note_spare_scales(placement.spare_scales);
  return std::move(writer.model);
}

TensorNumbers spare_scales_of(const onnx::edit::Model& model) {
  for (const EditNode* node : model.nodes())
    if (is_quantize(*node) && node->doc.starts_with(kSpareScalesHeading))
      return parse_calibration_cache(node->doc.substr(kSpareScalesHeading.size()),
                                     "the doc string of " + node->name);
  return {};
}

}  // namespace pumice::qdq
