// A Conv, or a MatMul with constant weights, as a ConvProblem and the kernels that may run it.
#pragma once

#include "targets/cuda/conv/problem.h"
#include "targets/cuda/plan/lowering.h"

namespace pumice::cuda {

/// Whether the node is one that a Product takes, and has a kernel of its own.
bool is_tuned_product(const Lowering& lowering, const Node& node);

/// Whether INT8 tensor cores take its data and its weights as they are stored.
bool has_int8_operands(const Graph& graph, const Node& node);
/// Very large if there is none.
double best_estimate(const std::vector<Candidate>& candidates);

class Product {
 public:
  /// Sets all of the problem but its input, its operands and its output.
  Product(Lowering& lowering, const Node& node);

  /// Sets those too, with any copies that they need. A narrow input may be read from a `source` that differs
  /// from it only in its storage.
  void bind(std::optional<ValueId> source = {});
  /// Also records what the layer's report says of sparsity.
  std::vector<Candidate> list_candidates();
  void add_job(std::vector<Candidate> candidates) {
    lowering_.add_job(std::move(layer_), std::move(candidates));
  }

  const std::shared_ptr<ConvProblem>& problem() const { return problem_; }
  Layer& layer() { return layer_; }
  /// How the kernel wants its data stored.
  const Type& stored() const { return stored_; }

 private:
  void set_geometry();

  void choose_arithmetic();
  std::shared_ptr<const Filter> filter_of(const Node& node) const;
  std::vector<float> by_channel(ValueId constant) const;
  void set_scale_and_bias();
  void add_shortcut(const Node& node);
  void set_input(ValueId source);
  bool varies_only_by_channel(const Type& type) const;
  void set_operands();
  std::optional<Decision> why_not_sparse() const;
  void append_candidates(bool sparse, bool with_wgmma, std::vector<Candidate>& all) const;

  Lowering& lowering_;
  const Graph& graph_;
  const Node& node_;
  const Conv* conv_;  ///< Null for a MatMul.
  const Type &data_, &weights_, &result_;
  int channel_axis_;
  std::int64_t outputs_;
  Layer layer_;
  bool is_depthwise_ = false;
  Type stored_;
  std::shared_ptr<ConvProblem> problem_ = std::make_shared<ConvProblem>();
};

// The regions that products make.
void find_stems(const Lowering& lowering, Regions& regions);
void find_pooled_convolutions(const Lowering& lowering, Regions& regions);
void find_chained_products(const Lowering& lowering, Regions& regions);

}  // namespace pumice::cuda
