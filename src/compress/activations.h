// Running a model over samples, and seeing every float tensor that it names.
#pragma once

#include <functional>
#include <map>

#include "ir/graph.h"
#include "pumice/calibrate.h"

namespace pumice {

struct ModelSource {
  /// The graph under these options, which give the shape of each input.
  std::function<Graph(const BuildOptions&)> import;
  /// By input name: the size that the model fixes for its first axis, if it does.
  std::map<std::string, std::int64_t> batches;
};

class ActivationRunner {
 public:
  ActivationRunner(const ModelSource& model, const Samples& samples, const BuildOptions& build);

  /// The model at the first samples' shapes.
  const Graph& graph() const { return graph_; }

  /// The values are Float32, and each counts `weight` times. That may be negative, to take back the samples
  /// that filled up a batch.
  using Observer = std::function<void(const std::string& name, const Tensor& values, std::int64_t weight)>;
  /// One pass over all the samples.
  void run(std::string_view stage, const Observer& observe);

 private:
  /// An engine that gives some of the tensors as its outputs.
  struct Probe {
    InputShapes shapes;
    std::size_t group;
    Engine engine;
    Context context;
  };

  std::int64_t batch_of(const NamedTensors& sample) const;
  BuildOptions options_for(const NamedTensors& batch) const;
  void run_group(std::size_t group, std::string_view stage, const Observer& observe);
  void run_batch(std::size_t group, const NamedTensors& batch, std::int64_t weight, const Observer& observe);

  const ModelSource& model_;
  const Samples& samples_;
  BuildOptions build_;
  Graph graph_;
  /// The tensors' names, in groups that fit in memory together.
  std::vector<std::vector<std::string>> groups_;
  std::optional<Probe> probe_;
};

}  // namespace pumice
