// TensorRT gives the DLA every node that it can take, so a few steps of a detector's decoding become
// subgraphs of their own, whose copies cost more than their work. The DLA counts all axes before the last
// three as the batch, and takes none above 4096. So three further axes of size 1 keep a node on the GPU,
// where they cost nothing:
//
//   f(x) -> squeeze(f(unsqueeze(x)))
#include <algorithm>

#include "compress/quantize/operators.h"
#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

constexpr std::int64_t kAddedAxes = 3, kLargestDlaBatch = 4096;
/// TensorRT's own limit.
constexpr std::int64_t kHighestRank = 8;

bool has_only_operands(const EditNode& node) {
  return is_one_of(node, {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Concat"});
}

/// A 1x1 convolution of one filter, by which a detector weighs its bins.
bool is_weighted_sum(const Preparation& p, const EditNode& node) {
  const std::optional<Convolution> conv = node.is("Conv") ? read_convolution(p, node) : std::nullopt;
  return conv && conv->shape == Ints{1, conv->channels(), 1, 1} && conv->strides == Ints{1, 1} &&
         conv->pads == Ints(4);
}

bool can_leave(const Preparation& p, const EditNode& node) {
  const bool has_form = has_only_operands(node) || is_plain_activation(node) || is_weighted_sum(p, node) ||
                        is_one_of(node, {"Softmax", "Split", "Transpose", "Reshape", "Slice"});
  if (!has_form || !p.is_activation(node.output())) return false;
  if (node.is("Slice") && std::ranges::any_of(p.known_list(node, "axes", 3).value_or(Ints{-1}),
                                              [](std::int64_t axis) { return axis < 0; }))
    return false;
  const Ints& shape = p.shape(has_only_operands(node) ? node.output() : node.input(0));
  return std::ssize(shape) + kAddedAxes <= kHighestRank &&
         element_count(std::span(shape).subspan(1)) > kLargestDlaBatch;
}

/// The nodes of the subgraphs that have no layer worth the DLA's while, where another subgraph has one.
std::set<std::string> find_strays(const Preparation& p) {
  std::set<std::string> movable, products;
  for (const EditNode* node : p.model.nodes()) {
    if (can_leave(p, *node)) {
      movable.insert(node->name);
    } else if (qdq::is_product_node(*node)) {
      products.insert(node->name);
    }
  }
  std::set<std::string> strays;
  bool has_products = false;
  for (const std::set<std::string>& names : p.subgraphs()) {
    has_products = has_products || std::ranges::any_of(names, [&](const std::string& name) {
                     return products.contains(name);
                   });
    if (std::ranges::includes(movable, names)) strays.insert(names.begin(), names.end());
  }
  return has_products && p.is_for_jetson() ? strays : std::set<std::string>();
}

class AxisAdder {
 public:
  AxisAdder(Preparation& p, const EditNode& node) : p_(p), r_(p, node) {}

  std::string widened(const std::string& tensor) {
    const EditNode* producer = p_.model.producer(tensor);
    if (producer != nullptr && producer->is("Squeeze") && p_.left_to_gpu.contains(producer->name))
      return producer->input(0);
    return p_.shape(tensor).empty() ? tensor : noted(r_.over_axes("Unsqueeze", tensor, added_axes(tensor)));
  }

  /// Nothing may write `output` any more.
  void narrow(const std::string& wide, const std::string& output) {
    p_.model.rename(noted(r_.over_axes("Squeeze", wide, added_axes(output))), output);
  }

  void replace_weighted_sum(const EditNode& node) {
    const Convolution conv = read_convolution(p_, node).value();
    const std::string weights = r_.floats({conv.channels(), 1, 1, 1, 1, 1}, conv.weights);
    std::string sum =
        noted(r_.over_axes("ReduceSum", noted(r_.add("Mul", {widened(node.input(0)), weights})), {1}));
    if (!conv.bias.empty()) sum = noted(r_.plus(sum, conv.bias[0]));
    p_.model.remove(node);
    narrow(sum, node.output());
  }

 private:
  Ints added_axes(const std::string& tensor) const {
    return counting_from(std::ssize(p_.shape(tensor)), kAddedAxes);
  }

  std::string noted(std::string tensor) {
    p_.left_to_gpu.insert(p_.model.producer(tensor)->name);
    return tensor;
  }

  Preparation& p_;
  Replacement r_;
};

void keep_axes_in_place(const Preparation& p, EditNode& node) {
  const std::int64_t rank = std::ssize(p.shape(node.input(0)));
  if (is_one_of(node, {"Concat", "Split", "Softmax"})) {
    const std::int64_t usual = !node.is("Softmax") ? 0 : p.model.opset() < 13 ? 1 : -1;
    node.attributes["axis"] = (node.integer("axis", usual) + rank) % rank;
  } else if (node.is("Transpose")) {
    Ints order = counting_from(0, rank);
    std::ranges::reverse(order);
    order = node.integers("perm", order);
    for (const std::int64_t axis : counting_from(rank, kAddedAxes)) order.push_back(axis);
    node.attributes["perm"] = order;
  }
}

Outcome leave_to_gpu(Preparation& p, const EditNode& node) {
  if (!p.strays) p.strays = find_strays(p);
  if (!p.strays->contains(node.name)) return std::nullopt;
  const std::string outcome =
      "it stays on the GPU, since on the DLA it would be in a subgraph with no convolution";
  p.left_to_gpu.insert(node.name);
  AxisAdder adder(p, node);
  if (node.is("Conv")) {
    adder.replace_weighted_sum(node);
    return outcome;
  }
  EditNode wide = node;
  keep_axes_in_place(p, wide);
  for (std::string& input : std::span(wide.inputs).first(has_only_operands(node) ? wide.inputs.size() : 1))
    input = adder.widened(input);
  p.model.update(std::move(wide));
  // A Reshape drops the added axes by itself.
  for (const std::string& output : node.is("Reshape") ? std::vector<std::string>() : node.outputs)
    adder.narrow(divert_output(p.model, node, output), output);
  return outcome;
}

}  // namespace

const DlaRewrite kLeaveToGpu{{"prepare-leave-to-gpu",
                              "A subgraph with no convolution or product, such as a part of a detector's "
                              "decoding, is given axes that keep it on the GPU."},
                             leave_to_gpu};

}  // namespace pumice::prepare
