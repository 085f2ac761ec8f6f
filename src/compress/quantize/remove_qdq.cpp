#include "compress/quantize/remove_qdq.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "compress/quantize/weights.h"

namespace pumice::qdq {
namespace {

const Rule kWeightScales(
    "strip-weight-scales",
    "A cache holds no scales for weights: a build takes each filter's largest magnitude over 127. Weights "
    "that the "
    "model scales otherwise are written as it rounded them, and are then rounded again.");
const Rule kSymmetricScale("strip-symmetric",
                           "A cache has one scale for a tensor, about zero. Where the model has a zero "
                           "point, several scales or wider codes, "
                           "the tensor gets the least scale that covers its whole range.");
const Rule kImpliedActivation(
    "strip-implied-activation",
    "ONNX Runtime's quantizer deletes a Relu or a Clip that the range of the codes implies. It is put back.");

constexpr const char* kQdqFormAdvice = "quantize the float model again, in Q/DQ form; `pumice quantize` does";

bool keeps_codes(const EditNode& node) {
  return is_view(node) || is_one_of(node, {"MaxPool", "Slice", "Split", "Gather"});
}

/// The real values that a QuantizeLinear's codes can stand for.
struct CodeRange {
  float low = 0, high = 0;
  /// The symmetric one that covers it.
  float scale = 0;
  /// The model's own scale is that.
  bool is_exact = false;
};

class QdqRemover {
 public:
  QdqRemover(Editor& editor, RewriteReport& report)
      : editor_(editor), model_(editor.model), report_(report) {}

  RemovedQdq remove() {
    const std::vector<const EditNode*> order = model_.nodes();
    for (const EditNode* node : order) inspect(*node);
    // Constants first, while the editor still knows every value.
    for (const EditNode* node : order)
      if (is_dequantize(*node) && !editor_.tensors.varies(node->output())) restore_constant(*node);
    model_.remove_dead_code();
    for (const EditNode* node : order)
      if (is_dequantize(*node) && !model_.is_removed(*node)) check_dequantize(*node);
    for (const EditNode* node : order) {
      if (model_.is_removed(*node)) continue;
      if (is_quantize(*node)) {
        remove_quantize(*node);
      } else if (is_dequantize(*node)) {
        bypass(*node);
      }
    }
    return std::move(removed_);
  }

 private:
  /// The node that the tensor comes from, past any that only move it.
  const EditNode* source_of(std::string tensor) const {
    while (model_.producer(tensor) != nullptr && keeps_codes(*model_.producer(tensor)))
      tensor = model_.producer(tensor)->input(0);
    return model_.producer(tensor);
  }

  bool is_dequantized(const std::string& tensor) const {
    const EditNode* source = source_of(tensor);
    if (source != nullptr && is_one_of(*source, {"Cast", "Pad"})) return is_dequantized(source->input(0));
    return source != nullptr && is_dequantize(*source);
  }

  void inspect(const EditNode& node) {
    if (computes_on_codes(node))
      unsupported(
          "not-qdq",
          describe(node) + " computes on integer codes, so there are no Q/DQ nodes around it to take out",
          kQdqFormAdvice);
    if (is_dequantize(node) && editor_.tensors.type(node.input(0)) == DataType::Float8)
      unsupported("not-qdq", describe(node) + " reads FP8 codes, and a cache is for a DLA's INT8",
                  "quantize the float model to INT8, or build this one as it is for a GPU");
    removed_.nodes += static_cast<int>(is_quantize(node) || is_dequantize(node));
    if (is_product_node(node) && is_dequantized(node.input(0)) && is_dequantized(node.input(1)))
      removed_.int8_layers.insert(node.id);
    if (is_quantize(node) && editor_.tensors.varies(node.output())) check_codes_end(node, node.output());
  }

  void check_codes_end(const EditNode& quantize, const std::string& codes) const {
    if (model_.is_pinned(codes))
      unsupported(
          "not-qdq",
          fmt::format(
              "{}, the codes of {}, are an output or go into a subgraph, which a plain model cannot do",
              in_quotes(codes), describe(quantize)),
          "add a DequantizeLinear there");
    for (const EditNode* reader : editor_.readers(codes)) {
      if (is_dequantize(*reader)) continue;
      if (!keeps_codes(*reader) || reader->input(0) != codes)
        unsupported("not-qdq", fmt::format("{} reads the codes of {}", describe(*reader), describe(quantize)),
                    kQdqFormAdvice);
      for (const std::string& output : reader->is("Split") ? reader->outputs : std::vector{reader->output()})
        check_codes_end(quantize, output);
    }
  }

  std::vector<float> parameter(const EditNode& node, std::size_t index) const {
    if (node.input(index).empty()) return {0};
    const std::optional<Tensor> value = editor_.constant(node.input(index));
    if (!value)
      unsupported("not-qdq",
                  fmt::format("{} of {} is not a constant", in_quotes(node.input(index)), describe(node)),
                  kQdqFormAdvice);
    std::vector<float> values = to_floats(*value);
    if (values == std::vector(values.size(), values.at(0))) values.resize(1);
    return values;
  }

  /// Whether a build from a cache would round the weights just as this node does.
  bool has_usual_scales(const EditNode& dequantize, const EditNode& layer, const Tensor& weights) const {
    const int axis = output_channel_axis(layer, weights.rank());
    if (weights.rank() < 2 || parameter(dequantize, 2) != std::vector<float>{0}) return false;
    const std::vector<float> own = parameter(dequantize, 1),
                             usual = channel_scales(weights, axis, kInt8Codes);
    if (own.size() != 1 &&
        (own.size() != usual.size() || (dequantize.integer("axis", 1) - axis) % weights.rank() != 0))
      return false;
    for (std::size_t c = 0; c < usual.size(); ++c)
      if (std::abs(own[c % own.size()] / usual[c] - 1) > 1e-3f) return false;
    return true;
  }

  void restore_constant(const EditNode& dequantize) {
    const std::optional<Tensor> rounded = editor_.constant(dequantize.output());
    ensure(rounded.has_value(), "a DequantizeLinear of constants has no value");
    const EditNode* quantize = model_.producer(dequantize.input(0));
    const bool was_float = quantize != nullptr && is_quantize(*quantize);
    const std::optional<Tensor> original = was_float ? editor_.constant(quantize->input(0)) : rounded;
    bool keeps_original = false;
    for (const EditNode* layer : model_.users(dequantize.output())) {
      if (!is_product_node(*layer) || layer->input(1) != dequantize.output()) continue;
      keeps_original = has_usual_scales(dequantize, *layer, original.value());
      if (!keeps_original)
        report_.nodes.push_back(
            {layer->name,
             kWeightScales.declined("its weights' scales are not each filter's largest magnitude over 127, "
                                    "so a build rounds them a second time")});
    }
    if (was_float && keeps_original && original->type() == rounded->type()) {
      model_.bypass(dequantize, quantize->input(0));
    } else {
      model_.bypass(dequantize, model_.add_constant(dequantize.input(0) + "_float", *rounded));
    }
  }

  void check_dequantize(const EditNode& dequantize) {
    const EditNode* quantize = source_of(dequantize.input(0));
    if (quantize == nullptr || !is_quantize(*quantize))
      unsupported("not-qdq",
                  fmt::format("{} reads {}, which no QuantizeLinear gives", describe(dequantize),
                              in_quotes(dequantize.input(0))),
                  "export the model with float inputs");
    if (parameter(*quantize, 1) != parameter(dequantize, 1) ||
        parameter(*quantize, 2) != parameter(dequantize, 2) ||
        editor_.tensors.type(quantize->input(0)) != editor_.tensors.type(dequantize.output()))
      unsupported(
          "not-qdq",
          fmt::format(
              "{} and {} differ in scale, zero point or type, so taking them out would change the values",
              describe(*quantize), describe(dequantize)),
          kQdqFormAdvice);
    ranges_.try_emplace(quantize->id, range_of(*quantize));
  }

  CodeRange range_of(const EditNode& quantize) const {
    const DataType codes = editor_.tensors.type(quantize.output());
    const float steps = std::ldexp(1.0f, 8 * size_of(codes)),
                least = is_signed_integer(codes) ? -steps / 2 : 0;
    const std::vector<float> scales = parameter(quantize, 1), zeros = parameter(quantize, 2);
    CodeRange range;
    for (std::size_t c = 0; c < std::max(scales.size(), zeros.size()); ++c) {
      const float scale = scales[c % scales.size()], below = zeros[c % zeros.size()] - least;
      if (!std::isnormal(scale) || scale < 0)
        bad_input("calibration-scale", fmt::format("the scale of {} is {}", describe(quantize), scale),
                  kQdqFormAdvice);
      range.low = std::min(range.low, -below * scale);
      range.high = std::max(range.high, (steps - 1 - below) * scale);
    }
    range.is_exact = steps == 256 && scales.size() == 1 && zeros == std::vector{least + 128};
    range.scale = range.is_exact ? scales[0] : std::max(-range.low, range.high) / 127;
    return range;
  }

  bool is_never_negative(const std::string& tensor) const {
    const EditNode* node = model_.producer(tensor);
    if (node == nullptr) return false;
    if (is_one_of(*node, {"Relu", "Sigmoid", "HardSigmoid", "Softmax", "Abs", "Exp"}) ||
        clipped_.contains(node->id))
      return true;
    if (node->is("Clip")) {
      const std::optional<Tensor> least = editor_.constant(node->input(1));
      return (least ? to_floats(*least).at(0) : node->real("min", -1)) >= 0;
    }
    if (node->is("Concat"))
      return std::all_of(node->inputs.begin(), node->inputs.end(),
                         [&](const std::string& part) { return is_never_negative(part); });
    return (keeps_codes(*node) || is_average(*node)) && is_never_negative(node->input(0));
  }

  /// The node becomes the activation. A whole number at the top of the range is a Clip's bound, as in ReLU6.
  void restore_activation(const EditNode& quantize, float high) {
    EditNode activation{.name = quantize.name,
                        .op_type = "Relu",
                        .inputs = {quantize.input(0)},
                        .outputs = quantize.outputs,
                        .id = quantize.id};
    const float bound = std::round(high);
    if (std::abs(high - bound) <= 1e-5f * high) {
      activation.op_type = "Clip";
      const DataType type = editor_.tensors.type(editor_.readers(quantize.output()).at(0)->output());
      if (model_.opset() < 11) {
        activation.attributes = {{"min", 0.0f}, {"max", bound}};
      } else {
        for (const float value : {0.0f, bound})
          activation.inputs.push_back(model_.add_constant(
              quantize.name + "_bound",
              float_tensor({}, std::vector{value}).cast(is_float(type) ? type : DataType::Float32)));
      }
    }
    report_.nodes.push_back({quantize.name, kImpliedActivation.applied(fmt::format(
                                                "its codes stand for 0 to {:.6g}, so it becomes a {}", high,
                                                activation.op_type))});
    clipped_.insert(quantize.id);
    model_.update(std::move(activation));
  }

  void remove_quantize(const EditNode& quantize) {
    const auto found = ranges_.find(quantize.id);
    if (found == ranges_.end()) {
      bypass(quantize);
      return;
    }
    const CodeRange& range = found->second;
    const std::string name = quantize.name;
    const bool clips = range.low == 0 && model_.producer(quantize.input(0)) != nullptr &&
                       !is_never_negative(quantize.input(0));
    if (clips) restore_activation(quantize, range.high);
    const std::string tensor = clips ? quantize.output() : bypass(quantize);
    if (!range.is_exact)
      report_.nodes.push_back(
          {name, kSymmetricScale.declined(
                     fmt::format("its codes stand for {:.4g} to {:.4g}, so {} gets the coarser scale {:.6g}",
                                 range.low, range.high, in_quotes(tensor), range.scale),
                     "quantize to symmetric INT8, with one scale for each activation")});
    const auto [entry, is_new] = removed_.scales.emplace(tensor, range.scale);
    if (!is_new && entry->second != range.scale)
      report_.nodes.push_back(
          {name,
           kSymmetricScale.declined(fmt::format("{} has the scales {:.6g} and {:.6g}, and takes the larger",
                                                in_quotes(tensor), entry->second, range.scale),
                                    "give all the readers of a tensor one quantizer")});
    entry->second = std::max(entry->second, range.scale);
  }

  /// The scale follows the tensor, if that has to take an output's name.
  std::string bypass(const EditNode& node) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the bypass changes the node.
    const std::string input = node.input(0);
    std::string kept = model_.bypass(node, input);
    if (kept != input && removed_.scales.contains(input)) {
      removed_.scales[kept] = removed_.scales[input];
      if (model_.is_removed(node)) removed_.scales.erase(input);
    }
    return kept;
  }

  Editor& editor_;
  onnx::edit::Model& model_;
  RewriteReport& report_;
  RemovedQdq removed_;
  /// By the ids of the QuantizeLinear nodes.
  std::map<int, CodeRange> ranges_;
  std::set<int> clipped_;
};

}  // namespace

RemovedQdq remove_qdq(Editor& editor, RewriteReport& report) {
  RemovedQdq removed = QdqRemover(editor, report).remove();
  editor.refresh();
  return removed;
}

}  // namespace pumice::qdq
