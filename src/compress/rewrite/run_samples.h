// Running whole models over samples, and comparing their outputs.
#pragma once

#include <optional>

#include "onnx/import.h"
#include "pumice/rewrite.h"

namespace pumice {

/// Samples, joined for one run.
struct SampleBatch {
  NamedTensors inputs;
  /// The first sample's index, and how many there are.
  std::int64_t first = 0, count = 1;
  /// The batch that the model fixes. Copies of the last sample fill it up.
  std::int64_t size = 1;
};

/// Samples whose first axis is 1 are grouped to the batch that the model fixes, if it does.
void for_each_batch(const onnx::ModelFile& model, const Samples& samples,
                    const std::function<void(const SampleBatch&)>& visit);

/// Runs a model on the fastest device present: in FP32, or in INT8 where `build.calib` has scales.
class ModelRunner {
 public:
  ModelRunner(onnx::ModelFile model, const BuildOptions& build);

  /// The outputs in the model's order, without the rows of the samples that fill up the batch.
  std::vector<Tensor> run(const SampleBatch& batch);

 private:
  onnx::ModelFile model_;
  BuildOptions options_;
  std::optional<Engine> engine_;
  std::optional<Context> context_;
};

class ErrorSums {
 public:
  void add(const std::vector<Tensor>& before, const std::vector<Tensor>& after);
  /// Their names are left empty.
  std::vector<OutputError> errors() const;
  /// The largest relative error of any output.
  double worst() const;

 private:
  struct Sums {
    double difference = 0, reference = 0, largest = 0;
  };
  std::vector<Sums> sums_;
};

}  // namespace pumice
