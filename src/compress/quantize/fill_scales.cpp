#include "compress/quantize/fill_scales.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/reversed.h"
#include "base/text.h"

namespace pumice::qdq {
namespace {

const Rule kFillScale(
    "strip-fill-scale",
    "A tensor with no scale takes its one reader's if that only moves or clips it, or else the one that "
    "`quantize` measured. Failing those, it takes one that the ranges of the tensors beside it imply.");

/// Below minus this, a SiLU's result is less than half a step of any range that holds it.
constexpr float kSiluReach = 5.6f;
/// A SiLU's result is never further than this below a positive input.
constexpr float kSiluLag = 0.28f;
/// Parts of a Concat that are further apart than this get no common scale.
constexpr float kMostPartRatio = 8;

class ScaleFiller {
 public:
  ScaleFiller(const Editor& editor, TensorNumbers& scales, RewriteReport& report)
      : editor_(editor), scales_(scales), report_(report) {}

  /// What is rounded after such a node may as well be rounded before it.
  void fill_inputs(const EditNode& node) {
    if (node.outputs.size() != 1 || !scales_.contains(node.output())) return;
    for (const std::string& input :
         clips_at_zero(node) ? std::vector{node.input(0)} : moved_inputs(editor_, node))
      if (editor_.readers(input).size() == 1 && !editor_.model.is_pinned(input))
        fill(node, input, scales_.at(node.output()), "its output");
  }

  void fill_spare(const EditNode& node, const TensorNumbers& spare) {
    for (const std::string& output : node.outputs)
      if (spare.contains(output))
        fill(node, output, spare.at(output), "the samples that it was quantized on");
  }

  /// An activation's result bounds its input, as far as the input matters.
  void fill_activation_input(const EditNode& node) {
    if (node.outputs.size() != 1 || !scales_.contains(node.output())) return;
    const float scale = scales_.at(node.output());
    for (const std::string& input : node.inputs) {
      if (editor_.model.is_pinned(input)) continue;
      if (is_silu(node, input))
        fill(node, input, std::max(127 * scale + kSiluLag, kSiluReach) / 127, "the range of its SiLU");
      if (node.is("HardSwish") && editor_.readers(input).size() == 1)
        fill(node, input, std::max(scale, 3.0f / 127), "the range of its HardSwish");
    }
  }

  void fill_outputs(const EditNode& node) {
    if (is_one_of(node, {"Sigmoid", "HardSigmoid", "Tanh"}) && scales_.contains(node.input(0)))
      return fill(node, node.output(), 1.0f / 127, "its range, which is within -1 to 1");
    const std::vector<std::string> sources =
        clips_at_zero(node) || is_average(node) ? std::vector{node.input(0)} : moved_inputs(editor_, node);
    std::vector<float> own;
    for (const std::string& source : sources)
      if (scales_.contains(source)) own.push_back(scales_.at(source));
    if (own.empty() || own.size() < (node.is("Concat") ? node.inputs.size() : 1)) return;
    const auto [least, most] = std::minmax_element(own.begin(), own.end());
    if (*most > *least * kMostPartRatio) return;
    for (const std::string& output : node.outputs) fill(node, output, *most, "its input");
  }

 private:
  /// Whether the node is x * Sigmoid(x), and nothing else reads x.
  bool is_silu(const EditNode& node, const std::string& x) const {
    const EditNode* gate = editor_.model.producer(node.input(node.input(0) == x ? 1 : 0));
    return node.is("Mul") && gate != nullptr && gate->is("Sigmoid") && gate->input(0) == x &&
           editor_.readers(x).size() == 2 && editor_.readers(gate->output()).size() == 1;
  }

  bool clips_at_zero(const EditNode& node) const {
    if (!node.is("Clip")) return node.is("Relu");
    const std::optional<Tensor> least = editor_.constant(node.input(1));
    return (least ? to_floats(*least).at(0) : node.real("min", -1)) == 0;
  }

  void fill(const EditNode& node, const std::string& tensor, float scale, std::string_view source) {
    if (!editor_.is_activation(tensor) || !scales_.emplace(tensor, scale).second) return;
    report_.nodes.push_back({node.name, kFillScale.applied(fmt::format("{} takes the scale {:.6g}, from {}",
                                                                       in_quotes(tensor), scale, source))});
  }

  const Editor& editor_;
  TensorNumbers& scales_;
  RewriteReport& report_;
};

}  // namespace

void fill_scales(const Editor& editor, const TensorNumbers& spare, TensorNumbers& scales,
                 RewriteReport& report) {
  ScaleFiller filler(editor, scales, report);
  const std::vector<const EditNode*> order = editor.model.nodes();
  // Backwards first: those scales add no rounding to what the model had.
  for (const EditNode* node : reversed(order)) filler.fill_inputs(*node);
  for (const EditNode* node : order) {
    // The DLA moves codes only between tensors of one scale.
    if (!moved_inputs(editor, *node).empty()) filler.fill_outputs(*node);
    filler.fill_spare(*node, spare);
  }
  for (const EditNode* node : order) filler.fill_activation_input(*node);
  for (const EditNode* node : order) filler.fill_outputs(*node);
}

}  // namespace pumice::qdq
