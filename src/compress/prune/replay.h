// Running a model a few nodes at a time over all the samples, so that a layer can be refitted before the next
// one's input is computed. That costs one pass, where running the model up to each layer would cost as many
// as it has layers.
#pragma once

#include <set>

#include "compress/prune/network.h"
#include "pumice/calibrate.h"

namespace pumice::pruning {

/// A tensor's value for each batch.
using Series = std::vector<Tensor>;

/// A model as it was when this was made, and the samples to run it on.
struct Recording {
  /// It takes at most `most_samples`, evenly spread, and no more than fit in memory. A model with
  /// convolutions takes only those with the first one's shapes. It tells `build.notice` of those two.
  Recording(const Model& original, const Samples& samples, std::int64_t most_samples,
            const BuildOptions& build);
  /// With the samples that `other` took.
  Recording(const Model& original, const Recording& other, const BuildOptions& build);

  /// The tensor's value, if that is the same for every batch.
  std::optional<Tensor> fixed_value(const std::string& tensor) const;

  Model model;
  onnx::ModelFile file;
  onnx::Model parsed;
  /// At the shapes of the first sample.
  std::optional<Tensors> tensors;
  std::vector<const OnnxNode*> nodes;
  std::map<std::string, Series> inputs;
  /// Of each batch. Equal ones are neighbours.
  std::vector<InputShapes> shapes;
  std::int64_t batch_count = 0, sample_count = 0;
  /// What the pieces of the model, and a fit's large products, are built with.
  BuildOptions running;
};

class Replay {
 public:
  /// It keeps a tensor for as long as anything on the way to `goals` has yet to read it.
  Replay(const Recording& recording, const std::vector<std::string>& goals);

  /// For the layer when it runs, which it must not have yet.
  void replace(const WeightLayer& layer, const LayerValues& values);
  /// Runs whatever these still need.
  std::vector<Series> values(const std::vector<std::string>& tensors);

 private:
  /// The nodes that have to run for these tensors, in order.
  std::vector<const OnnxNode*> missing_nodes(std::vector<std::string> tensors) const;
  bool is_awaited(const std::string& tensor) const;
  /// Those nodes as a model of their own. It leaves the types and shapes of its inputs out.
  onnx::Model piece(const std::vector<const OnnxNode*>& nodes, const std::vector<std::string>& outputs) const;
  void run(onnx::Model piece);

  const Recording& recording_;
  std::map<std::string, const onnx::ModelNode*> parsed_by_output_;
  std::set<int> waiting_;
  std::map<InputSite, Tensor> replaced_;
  std::map<std::string, Series> known_;
};

}  // namespace pumice::pruning
