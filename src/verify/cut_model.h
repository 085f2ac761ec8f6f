// A model, cut at each tensor that the engine left in memory. The nodes after a cut read the engine's own
// tensor, so each piece computes what its layer should have made of what that layer was really given.
#pragma once

#include <map>

#include "verify/check_run.h"

namespace pumice::verifying {

/// A value of the model that the engine has too.
struct Checkpoint {
  ValueId value{};
  const Activation* kept = nullptr;
  /// The nodes of its piece, in order, and the earlier checkpoints that they read.
  std::vector<NodeId> nodes;
  std::vector<int> reads;
};

class CutModel {
 public:
  CutModel(const Graph& model, const ObservedRun& run);
  CutModel(const CutModel&) = delete;
  CutModel& operator=(const CutModel&) = delete;

  /// The model's nodes and values keep their ids. A checkpoint is not rounded for storage.
  const Graph& graph() const { return graph_; }
  /// For its inputs: the model's, then one for each cut.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  /// In the order in which the model computes them.
  const std::vector<Checkpoint>& checkpoints() const { return checkpoints_; }
  /// The tensor of one of the graph's inputs or constants.
  const Tensor& given(ValueId value) const;
  /// The model's name for a value, also where it is cut.
  const std::string& name_of(ValueId value) const;
  /// Null unless the value holds only what is already quantized, by the model or by the engine.
  const Quantization* quantization_of(ValueId value) const;
  /// The same of what a node only converts or moves.
  const Quantization* quantization_read_by(const Node& node) const;
  /// The values of the symbols that the inputs set.
  Ints symbols() const;

 private:
  void find_checkpoints(const Graph& model, const ObservedRun& run);
  void cut_at(int checkpoint);
  void find_pieces();

  Graph graph_;
  std::vector<Tensor> inputs_;
  std::vector<Activation> outputs_;
  std::vector<Checkpoint> checkpoints_;
  /// By the graph's inputs.
  std::map<ValueId, int> input_numbers_, cut_checkpoints_;
};

/// Those within an If or a Loop, at any depth.
void for_each_inner_node(const Node& node, const std::function<void(const Graph&, const Node&)>& visit);

bool has_size_from_data(const Graph& graph, ValueId value);

}  // namespace pumice::verifying
