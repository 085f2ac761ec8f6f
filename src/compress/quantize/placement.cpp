// A tensor is quantized where an INT8 kernel reads it, or could write it at no cost in accuracy. So no Q/DQ
// comes between a product and its bias, activation or residual add.
#include "compress/quantize/placement.h"

#include <algorithm>

#include "base/reversed.h"
#include "base/text.h"
#include "targets/nvdla/loadable/hardware.h"

namespace pumice::qdq {
namespace {

/// A part shares the scale of the whole that it is taken from, unless its own is this much finer.
constexpr float kMostCoarsening = 3;

class Placer {
 public:
  Placer(const Editor& editor, const std::set<int>& layers, const TensorNumbers& scales)
      : editor_(editor), order_(editor.model.nodes()), layers_(layers), scales_(scales) {}

  Placement place(bool stores_every_result) {
    for (const int id : layers_) store(editor_.model.node(id).input(0));
    move_up();
    const Names stored = stored_;
    const Epilogues epilogues(editor_, layers_, stored);
    for (const EditNode* node : order_) {
      if (is_residual_add(editor_, *node)) store_residual(*node, epilogues);
      if (is_average(*node)) store_pooled(*node, epilogues);
    }
    if (stores_every_result) store_every_result(epilogues);
    move_up();
    share_scales();
    std::erase_if(tensors_,
                  [&](const auto& entry) { return !stores_every_result && is_only_passing(entry.first); });
    TensorNumbers spare = scales_;
    std::erase_if(spare, [&](const auto& entry) {
      return tensors_.contains(entry.first) || !editor_.is_activation(entry.first) ||
             feeds_float_layer(entry.first);
    });
    return {layers_, std::move(tensors_), std::move(spare)};
  }

 private:
  float measured(const std::string& tensor) const {
    return scales_.contains(tensor) ? scales_.at(tensor) : 0;
  }

  /// All that read the tensor read its codes, so that no float of it need be kept. Float layers are the
  /// exception: they are in floating point for their accuracy.
  void store(const std::string& tensor) {
    stored_.insert(tensor);
    for (const EditNode* reader : editor_.readers(tensor))
      if (!is_product_node(*reader) || layers_.contains(reader->id)) quantize_for(*reader, tensor);
  }

  void quantize_for(const EditNode& reader, const std::string& tensor) {
    QuantizedTensor& quantized = tensors_[tensor];
    quantized.scale = std::max(quantized.scale, measured(tensor));
    quantized.readers.insert(reader.id);
  }

  /// A transformer's residual stream has outliers, so only a convolution's is quantized.
  void store_residual(const EditNode& add, const Epilogues& epilogues) {
    const EditNode* host = epilogues.host_of(add.output());
    if (host == nullptr || !is_one_of(*host, {"Conv", "ConvTranspose"}) ||
        editor_.model.is_pinned(add.output()))
      return;
    for (const std::string& input : add.inputs)
      if (epilogues.host_passing(input, add) == nullptr && measured(input) > 0 && !feeds_float_layer(input))
        store(input);
  }

  void store_pooled(const EditNode& pool, const Epilogues& epilogues) {
    const std::string& input = pool.input(0);
    if (stored_.contains(pool.output()) && epilogues.host_of(input) != nullptr && measured(input) > 0 &&
        editor_.readers(input).size() == 1)
      store(input);
  }

  /// As it writes a result, an NVDLA scales it, then adds one other tensor, and then rectifies it.
  bool may_follow(const EditNode& first, const EditNode& second) const {
    if (first.is("Relu")) return false;
    return second.is("Relu") || (!is_residual_add(editor_, first) &&
                                 is_one_of(second, {"Add", "Sub", "Mul", "BatchNormalization"}));
  }

  void store_every_result(const Epilogues& epilogues) {
    for (const EditNode* node : order_) {
      for (const std::string& input : node->inputs) {
        const bool is_fused = epilogues.host_passing(input, *node) != nullptr &&
                              editor_.readers(input).size() == 1 &&
                              may_follow(*editor_.model.producer(input), *node);
        if (!is_fused && !reads_only_shape(*node) && editor_.is_activation(input) && measured(input) > 0 &&
            !feeds_float_layer(input))
          store(input);
      }
    }
    for (const std::string& output : editor_.model.outputs()) {
      if (measured(output) == 0 || editor_.model.producer(output) == nullptr || feeds_float_layer(output))
        continue;
      QuantizedTensor& quantized = tensors_[output];
      quantized.scale = std::max(quantized.scale, measured(output));
      quantized.is_output = true;
    }
  }

  bool feeds_float_layer(const std::string& tensor) const {
    const std::vector<const EditNode*> readers = editor_.readers(tensor);
    return std::any_of(readers.begin(), readers.end(), [&](const EditNode* reader) {
      return is_product_node(*reader) && !layers_.contains(reader->id);
    });
  }

  /// Whether the node can move the input's codes into its outputs, under one scale.
  bool moves_codes(const EditNode& node, const std::string& input) const {
    const std::vector<std::string> moved = moved_inputs(editor_, node);
    if (std::find(moved.begin(), moved.end(), input) == moved.end()) return false;
    return std::all_of(node.outputs.begin(), node.outputs.end(), [&](const std::string& output) {
      if (!editor_.is_activation(output)) return true;
      return stored_.contains(output) && !feeds_float_layer(output) && !editor_.model.is_pinned(output) &&
             can_share(node, input, output);
    });
  }

  bool can_share(const EditNode& node, const std::string& input, const std::string& output) const {
    return node.is("Concat") || measured(output) == 0 ||
           measured(input) <= measured(output) * kMostCoarsening;
  }

  /// Quantizing goes towards the inputs through nodes that only move data, so that they move codes.
  void move_up() {
    for (const EditNode* node : reversed(order_)) {
      for (const std::string& input : moved_inputs(editor_, *node)) {
        const std::vector<const EditNode*> readers = editor_.readers(input);
        if (std::all_of(readers.begin(), readers.end(),
                        [&](const EditNode* reader) { return moves_codes(*reader, input); })) {
          store(input);
        } else if (node->is("Concat") && moves_codes(*node, input)) {
          quantize_for(*node, input);
        }
      }
    }
  }

  /// Tensors whose codes are moved into each other take the largest of their scales.
  void share_scales() {
    std::vector<std::pair<float*, float*>> ties;
    for (const EditNode* node : order_)
      for (const std::string& input : moved_inputs(editor_, *node))
        for (const std::string& output : node->outputs)
          if (tensors_.contains(input) && tensors_.contains(output) && can_share(*node, input, output))
            ties.emplace_back(&tensors_[input].scale, &tensors_[output].scale);
    for (bool changed = true; changed;) {
      changed = false;
      for (const auto& [a, b] : ties) {
        changed = changed || *a != *b;
        *a = *b = std::max(*a, *b);
      }
      std::reverse(ties.begin(), ties.end());
    }
  }

  /// Between two moves, or before the first from an input, a pair would only keep them from merging.
  bool is_only_passing(const std::string& tensor) const {
    const auto is_plain_move = [&](const EditNode* node) {
      return !node->is("Concat") && !node->is("MaxPool") && !moved_inputs(editor_, *node).empty();
    };
    const EditNode* producer = editor_.model.producer(tensor);
    const std::vector<const EditNode*> readers = editor_.readers(tensor);
    return (producer == nullptr || is_plain_move(producer)) &&
           std::all_of(readers.begin(), readers.end(), is_plain_move);
  }

  const Editor& editor_;
  const std::vector<const EditNode*> order_;
  const std::set<int>& layers_;
  const TensorNumbers& scales_;
  Names stored_;
  std::map<std::string, QuantizedTensor> tensors_;
};

}  // namespace

Placement place_qdq(const Editor& editor, const std::set<int>& layers, const TensorNumbers& scales,
                    const BuildOptions& build) {
  Placement placement =
      Placer(editor, layers, scales).place(nvdla::find_hardware(lower_case(build.target)) != nullptr);
  placement.codes = codes_for(build);
  // No DLA has FP8.
  if (placement.codes.is_float()) placement.spare_scales.clear();
  return placement;
}

}  // namespace pumice::qdq
