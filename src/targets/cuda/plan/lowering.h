// Turns a graph's nodes into views and jobs.
#pragma once

#include <map>
#include <set>

#include "targets/cuda/plan/job_order.h"
#include "targets/cuda/plan/layouts.h"
#include "targets/cuda/plan/regions.h"
#include "targets/cuda/plan/schedule.h"

namespace pumice::cuda {

struct LoweringContext {
  Schedule& schedule;
  const Target& target;
  const BuildOptions& options;
};

/// Of one graph. A subgraph has its own, with the same context.
class Lowering {
 public:
  Lowering(const LoweringContext& context, const Graph& graph, std::vector<Step>& steps);

  /// Appends the steps that compute the graph from `inputs` into `outputs`.
  void lower(std::span<const View> inputs, std::span<const View> outputs);

  const LoweringContext& context() const { return context_; }
  const Graph& graph() const { return graph_; }
  const Target& target() const { return context_.target; }
  Storage& storage() const { return context_.schedule.storage; }
  Precision precision_of(const Node& node) const;

  /// Where a constant, or a value that has been computed, lies.
  const View& view(ValueId value);
  /// Null for a value that a fused kernel keeps to itself, in whole or in part.
  const View* find_view(ValueId value) const;
  /// Only the elements that its readers take will reach memory.
  void note_partly_written(ValueId value) { partly_written_.insert(value); }
  /// Where a kernel is to write `value`, which lies there from now on. See Layouts::destination.
  const View& write(ValueId value, const Layout& natural);
  void define(ValueId value, View view);

  /// `value` stored as `type` in `layout`. It is copied once, however many ask. `need` completes "X needs".
  View converted(ValueId value, const Type& type, const Layout& layout, const Node& user,
                 std::string_view need);
  /// `value` itself if it is row-major and without gaps, or else a copy that is.
  View dense(ValueId value, const Node& user);

  /// What the graph says of a node.
  Layer layer_of(const Node& node) const;
  /// Adds a node that the same kernel runs. `passed` is what goes between the two, and never reaches memory.
  void absorb(Layer& layer, const Node& node, std::optional<ValueId> passed) const;
  /// For a kernel that only prepares data for `user`, or moves its result.
  Layer helper_layer(const Node& user, std::string_view role, const View& from, const View& to) const;
  void add_job(Layer layer, std::vector<Candidate> candidates);
  /// For a layer with one kernel, whose time is estimated from its work at `efficiency` of the GPU's FP32
  /// rate.
  void add_kernel(Layer layer, std::string label, KernelCall call, double efficiency = 0.1);
  void add_copy(Layer layer, const View& from, const View& to);
  void add_step(Step step) { steps_.push_back(std::move(step)); }

  /// The generated kernel of a node's Loops. `reason` says why, where the node could have had a faster one.
  void lower_as_loops(const Node& node, const std::optional<Decision>& reason = {});

 private:
  void lower_node(const Node& node);
  void lower_view(const Node& node, const std::optional<View>& moved);
  void lower_concat(const Node& node, const Concat& concat);
  /// Lowers a conversion together with a Concat's copy of the same value, if there is one.
  bool convert_for_concat_too(const Node& conversion);
  int next_job() const { return static_cast<int>(context_.schedule.jobs.size()); }
  void record_free(const Node& node);
  Layout natural_layout(const Node& node);

  LoweringContext context_;
  const Graph& graph_;
  std::vector<Step>& steps_;
  std::optional<Layouts> layouts_;
  Regions regions_;
  std::vector<std::optional<View>> views_;
  JobOrder order_;
  /// Each with the job that makes it.
  std::multimap<ValueId, std::pair<View, int>> copies_;
  std::set<ValueId> partly_written_;
  /// The Concats, and which of their inputs, that convert_for_concat_too() has written, and in which job.
  std::map<std::pair<const Node*, std::size_t>, int> written_pieces_;
};

// Each family of nodes is lowered in a file of its own.
/// Conv, and MatMul with constant weights. A shortcut is lowered with the convolution that it is added to.
void lower_product(Lowering& lowering, const Node& node);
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
void lower_control_flow(Lowering& lowering, const Node& node);
void lower_custom(Lowering& lowering, const Node& node);

}  // namespace pumice::cuda
