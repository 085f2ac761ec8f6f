// What the rewrites of `dla-prepare` work on, and the nodes that they build from.
#pragma once

#include <set>

#include "compress/rewrite/editor.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::prepare {

using Attributes = std::map<std::string, onnx::edit::AttributeValue>;
/// What a rewrite did, in a few words. Nothing if it did nothing.
using Outcome = std::optional<std::string>;

class Preparation : public Editor {
 public:
  /// Where the model's batch is open, `probe` has another one than `build`. The rewrites look at the model
  /// under `probe`, and so cannot take the batch for a constant.
  Preparation(onnx::edit::Model& edited, const BuildOptions& build, const BuildOptions& probe);

  /// Asks the target where each node would run.
  void place();
  /// The DLA refuses the node itself: for any cause, or by the rule `rule`.
  bool falls_back(const EditNode& node, std::string_view rule = {}) const;
  /// The DLA takes it, but its shape has been reported to fail or is near those that have.
  bool is_suspect(const EditNode& node) const { return suspects_.contains(node.name); }
  /// The names of the nodes of each subgraph on the DLA.
  const std::vector<std::set<std::string>>& subgraphs() const { return subgraphs_; }
  bool is_for_jetson() const { return dla::profile_of(target_).jetson != nullptr; }
  /// What the target said of the node does not hold for whatever now has its name.
  void forget(const EditNode& node);
  bool takes(const std::string& op_type) const;

  /// A constant, or what follows from the sizes other than the batch.
  std::optional<Tensor> known(const std::string& tensor) const;
  /// A list that is an attribute in old opsets and an input in later ones. Nothing if it is computed.
  std::optional<Ints> known_list(const EditNode& node, const std::string& attribute, std::size_t input) const;
  const Ints& shape(const std::string& tensor) const { return tensors.shape(tensor); }
  /// A 4-D activation.
  bool is_image(const std::string& tensor) const {
    return is_activation(tensor) && shape(tensor).size() == 4;
  }

  /// Keeps the reason for the report, in case the node is still off the DLA at the end.
  std::nullopt_t decline(const EditNode& node, std::string why);

  /// The node that each rewrite has said why it cannot mend.
  std::map<std::string, std::string> reasons;
  /// The outputs of the convolutions whose fixed weights only move or add up their input.
  std::set<std::string> fixed;
  /// The outputs of the convolutions that are parts of one that was too large.
  std::set<std::string> parts;
  /// The nodes that are to be kept off the DLA, once that has been worked out.
  std::optional<std::set<std::string>> strays;
  /// Those nodes once they are rewritten, and the views around them.
  std::set<std::string> left_to_gpu;

 private:
  const BuildOptions& target_;
  dla::Profile profile_;
  onnx::edit::Tensors at_own_batch_;
  std::multimap<std::string, std::string> causes_;
  std::set<std::string> suspects_;
  std::vector<std::set<std::string>> subgraphs_;
};

/// Builds the nodes that take the place of one.
class Replacement {
 public:
  Replacement(Preparation& preparation, const EditNode& node);

  std::string add(const std::string& op_type, std::vector<std::string> inputs, Attributes attributes = {});
  /// In the float type of the node's result.
  std::string floats(const Ints& shape, const std::vector<float>& values);
  std::string integers(const Ints& shape, const Ints& values);
  std::string times(const std::string& x, float factor) { return add("Mul", {x, floats({}, {factor})}); }
  std::string plus(const std::string& x, float term) { return add("Add", {x, floats({}, {term})}); }
  std::string clip(const std::string& x, float low, float high);
  /// An Unsqueeze, a Squeeze or a ReduceSum, whose axes are an attribute in old opsets.
  std::string over_axes(const std::string& op_type, const std::string& x, const Ints& axes);
  std::string slice(const std::string& x, const Ints& axes, const Ints& starts, const Ints& ends);

  /// Removes the node. Each of `results` is new, and takes the name of the output at its place; the node that
  /// computes the first takes the node's name.
  void finish(const std::vector<std::string>& results);
  void finish(const std::string& result) { finish(std::vector{result}); }

 private:
  onnx::edit::Model& model_;
  EditNode node_;
  DataType type_;
};

/// It works on each element alone, with no parameter that differs between channels.
bool is_plain_activation(const EditNode& node);

}  // namespace pumice::prepare
