// What a family of kernels writes its proposals with.
//
// Each node is first proposed alone, which settles where every value would lie. A fusion then reads and
// writes those same views. So any proposals that cover the graph fit together, and making one changes no
// other.
#pragma once

#include "pumice/options.h"
#include "targets/cuda/arch/target.h"
#include "targets/cuda/lowering/draft.h"
#include "targets/cuda/lowering/layouts.h"

namespace pumice::cuda {

/// Why something cannot be done, if it cannot.
using Obstacle = std::optional<std::string>;

/// Of one of a draft's graphs.
class Lowering {
 public:
  Lowering(Draft& draft, int graph, const Target& target, const BuildOptions& options);

  const Graph& graph() const { return graph_; }
  const std::vector<NodeId>& order() const { return order_; }
  const Target& target() const { return target_; }
  const BuildOptions& options() const { return options_; }
  Storage& storage() const { return draft_.storage; }
  Precision precision_of(const Node& node) const;
  /// Whether a product of FP32 numbers may round its factors, and this GPU can.
  bool multiplies_in_tf32(const Node& node) const;

  /// Proposes each node alone, as what `lower` adds for it.
  void propose_each_alone(const std::function<void(NodeId)>& lower);
  /// Proposes what `lower` adds, as one way to run all of `nodes`. If it meets an obstacle, the layer of
  /// `subject` gives that.
  void propose(const Rule& rule, NodeId subject, const std::vector<NodeId>& nodes,
               const std::function<Obstacle()>& lower);
  /// Whether the node costs a kernel when it runs alone.
  bool has_jobs(const Node& node) const;
  /// For whichever layer comes to run the node.
  void note(NodeId node, Decision decision) { draft_.notes.emplace(item_of(node), std::move(decision)); }

  /// Where a constant, or a value that has been computed, lies.
  const View& view(ValueId value);
  /// Where a kernel is to write `value`. See Layouts::destination.
  const View& write(ValueId value, const Layout& natural);
  void define(ValueId value, View view) {
    view.watch = graph_.value(value).watch;
    views_[static_cast<int>(value)] = std::move(view);
  }
  /// Only the elements that its readers take will reach memory.
  void note_partly_written(ValueId value) { partly_written_ = value; }
  /// A tensor that one job makes from `value` alone. `add` adds that job, but only for the first that asks.
  View derived(ValueId value, const Type& type, const Layout& layout,
               const std::function<void(const View&)>& add);
  /// `value` stored as `type` in `layout`. It is copied once, however many ask. `need` completes "X needs".
  View converted(ValueId value, const Type& type, const Layout& layout, const Node& user,
                 std::string_view need);
  /// `value` itself if it is row-major and without gaps, or else a copy that is.
  View dense(ValueId value, const Node& user);

  /// What the graph says of a node.
  const Layer& layer_of(const Node& node) const;
  /// Adds a node that the same kernel runs. `passed` is what goes between the two, and never reaches memory.
  void absorb(Layer& layer, const Node& node, std::optional<ValueId> passed) const;
  /// The same for all of `nodes` but `own`. They only move what the kernel reads or writes, which costs it
  /// nothing.
  void absorb_views(Layer& layer, NodeId own, std::vector<NodeId> nodes) const;
  /// For a kernel that only prepares data for `user`, or moves its result.
  Layer helper_layer(const Node& user, std::string_view role, const View& from, const View& to) const;

  // These add to the proposal that is being made.
  void add_job(Layer layer, std::vector<Candidate> candidates);
  /// For a layer with one kernel, whose time is estimated from its work at `efficiency` of the GPU's FP32
  /// rate.
  void add_kernel(Layer layer, std::string label, KernelCall call, double efficiency = 0.1);
  void add_copy(Layer layer, const View& from, const View& to);
  void add_step(Step step) { proposal_.steps.push_back(std::move(step)); }
  /// The steps that will compute a branch or a loop's body from `inputs` into `outputs`.
  void add_graph(const Graph& graph, std::vector<View> inputs, std::vector<View> outputs);
  void add_decision(Decision decision) { proposal_.decisions.push_back(std::move(decision)); }
  /// Gives the steps that `lower` adds, and leaves them out of the proposal.
  std::vector<Step> steps_of(const std::function<void()>& lower);
  /// What `lower` adds takes the place of the last job in Proposal::plain.
  void set_plain(const std::function<void()>& lower);

  /// The generated kernel of a node's Loops. `reason` says why, where the node could have had a faster one.
  void lower_as_loops(const Node& node, const std::optional<Decision>& reason = {});
  /// Lowers a node that only moves elements, and gives false for any other.
  bool lower_movement(const Node& node);

 private:
  int item_of(NodeId node) const { return items_[static_cast<int>(node)]; }
  bool is_proposed(NodeId node) const;
  void start_proposal(std::vector<NodeId> nodes);
  Obstacle place_fusion();
  Obstacle weigh_sparsity();
  void list_result(ValueId value);
  Layout natural_layout(const Node& node);

  // In movement.cpp.
  void lower_view(const Node& node, const std::optional<View>& moved);
  void lower_concat(const Node& node, const Concat& concat);
  /// Lowers a conversion together with a Concat's copy of the same value, if there is one.
  bool convert_for_concat_too(const Node& conversion);
  void copy_outputs();
  /// A copy of `value` that the report calls `name`.
  void add_named_copy(Layer layer, ValueId value, const View& to, std::string name);
  void record_free(const Node& node);

  Draft& draft_;
  int graph_index_;
  const Graph& graph_;
  const Target& target_;
  const BuildOptions& options_;
  std::vector<NodeId> order_;
  /// By NodeId.
  std::vector<int> items_;
  Layouts layouts_;
  std::vector<std::optional<View>> views_;
  mutable std::map<const Node*, Layer> layers_;
  /// Each with the step that makes it.
  std::multimap<ValueId, std::pair<View, Step>> copies_;
  /// The Concats, and which of their inputs, that convert_for_concat_too() writes, and in which step.
  std::map<std::pair<const Node*, std::size_t>, Step> written_pieces_;

  Proposal proposal_;
  std::optional<ValueId> partly_written_, converted_inside_;
};

// The families that lower one node. families/registry.cpp says which node goes to which.
/// Conv and MatMul.
void lower_product(Lowering& lowering, NodeId id);
/// The decision of a layer that falls to a slow kernel.
Decision no_tensor_cores(std::string why);
/// Whether a MatMul's second operand is one constant matrix, which can be packed when the engine is built.
bool has_constant_matrix(const Graph& graph, const Node& node);
/// Whether it is a Softmax, LayerNorm or Attention that one kernel runs.
bool has_whole_kernel(const Graph& graph, const Node& node);
void lower_rows(Lowering& lowering, const Node& node);
void lower_pool(Lowering& lowering, const Node& node);
void lower_attention(Lowering& lowering, const Node& node);
void lower_batched_matmul(Lowering& lowering, const Node& node);
/// Scatter, TopK, Cumulative, NonZero and NonMaxSuppression.
void lower_selection(Lowering& lowering, const Node& node);
/// Gives the reason if it leaves the Loop to the host.
std::optional<Decision> lower_recurrence(Lowering& lowering, const Node& node);
void lower_control_flow(Lowering& lowering, const Node& node);
void lower_custom(Lowering& lowering, const Node& node);

}  // namespace pumice::cuda
