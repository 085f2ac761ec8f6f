// A model as pruning sees it: its nodes, and among them the layers that have weights.
#pragma once

#include "compress/prune/constants.h"
#include "compress/prune/matrix.h"

namespace pumice::pruning {

/// A Conv, ConvTranspose, Gemm or MatMul whose second input is its constant, learnt weights.
struct WeightLayer {
  const OnnxNode* node = nullptr;
  /// Float32, as the model had them.
  Tensor weights;
  std::optional<Grid> grid;
  /// The axis of the weights that runs over the filters. The other of the first two runs over the channels.
  int filter_axis = 0;
  /// `channels` are those of one group.
  std::int64_t filters = 0, channels = 0, taps = 1, groups = 1;
  /// Where the channels lie in its input and its output.
  int data_axis = 1;
  bool is_padded = false;

  /// Its own, which it may still lack, or that of the Add that follows.
  std::optional<InputSite> bias_site;
  /// Float32. Zeros if it has none.
  Tensor bias;
  /// With the bias added.
  std::string output;
  /// What a batch norm then multiplies each filter's output by.
  std::vector<float> gains;
  /// The other input and the output of a residual Add that follows.
  std::string shortcut, sum;
  /// What the ReLU reads that alone follows all those, if there is one.
  std::string gate;

  /// Why it cannot be refitted. Empty if it can.
  std::string why_not_fitted;
  /// The user named it.
  bool skipped = false;

  const std::string& input() const { return node->input(0); }
  bool is_depthwise() const { return groups > 1 && channels == 1; }
  std::int64_t group_filters() const { return filters / groups; }
  /// A row for each filter. A column is tap * channels + channel, so that runs of four are contiguous.
  Matrix matrix() const;
  /// The columns of these channels of a group, tap by tap.
  Ints columns_of(const Ints& group_channels) const;
  /// For each channel of the input, the sum of its weights' squares, with the gains.
  std::vector<float> channel_energies() const;
  bool is_two_of_four() const;
};

/// New values for a layer, as the model will hold them.
struct LayerValues {
  Tensor weights;
  std::optional<Tensor> bias;
};

/// `tensors` and `layers` describe the model as it was when this was made.
struct Network {
  Model& model;
  Tensors tensors;
  std::vector<const OnnxNode*> nodes;
  std::vector<WeightLayer> layers;
  /// Nodes with weights that pruning cannot reach, and why.
  std::vector<std::pair<const OnnxNode*, std::string>> unreachable;

  /// `skip` holds patterns of node names.
  Network(Model& edited, const BuildOptions& build, const std::vector<std::string>& skip);

  /// Null for any other node.
  const WeightLayer* layer_of(const OnnxNode& node) const;
  /// Writes them into the model. `bias` may be empty.
  LayerValues assign(const WeightLayer& layer, const Matrix& weights, const std::vector<float>& bias = {});

 private:
  void add_layer(WeightLayer layer);

  std::map<int, std::size_t> layer_of_node_;
};

}  // namespace pumice::pruning
