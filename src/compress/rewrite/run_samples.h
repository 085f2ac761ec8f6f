// Running whole models over samples.
#pragma once

#include <optional>

#include "onnx/import.h"
#include "pumice/evaluate.h"

namespace pumice {

/// Samples, joined for one run.
struct SampleBatch {
  NamedTensors inputs;
  /// The first sample's index, and how many there are.
  std::int64_t first = 0, count = 1;
  /// The batch that the model fixes. Copies of the last sample fill it up.
  std::int64_t size = 1;
};

/// By input name: the size that a model fixes for its first axis, if it does.
using FixedBatches = std::map<std::string, std::int64_t>;
FixedBatches fixed_batches(const onnx::ModelFile& model);
/// How many such samples make a batch. Only those whose first axis is 1 are grouped.
std::int64_t samples_per_batch(const FixedBatches& fixed, const NamedTensors& sample);
NamedTensors joined_samples(const std::vector<NamedTensors>& samples);

void for_each_batch(const FixedBatches& fixed, const Samples& samples,
                    const std::function<void(const SampleBatch&)>& visit);

/// For the fastest device present: in FP32, or in the build's 8 bits wherever `build.calib` has scales.
BuildOptions measuring_options(const BuildOptions& build);

using EngineMaker = std::function<Engine(const BuildOptions&)>;
EngineMaker maker_of(onnx::ModelFile model);

/// It builds an engine for the first batch's shapes. If a batch has others, it builds one for the range of
/// all the samples' or, for a model that takes no range, one for each shape in turn.
class ModelRunner {
 public:
  ModelRunner(EngineMaker make, BuildOptions options, Samples samples);
  /// Under measuring_options().
  ModelRunner(onnx::ModelFile model, const BuildOptions& build, Samples samples);
  /// It runs only this engine.
  explicit ModelRunner(const Engine& engine);

  NamedTensors run_named(NamedTensors inputs);
  /// The outputs, without the rows of the samples that fill up the batch. They are in the order of `order`
  /// if the model has those names, and otherwise in its own.
  std::vector<Tensor> run(const SampleBatch& batch, const std::vector<std::string>& order = {});
  /// Once it has run.
  const std::vector<std::string>& output_names() const { return output_names_; }

 private:
  void use(const Engine& engine);
  bool takes(const InputShapes& shapes) const;
  /// False if the model takes no such range.
  bool build_for_all_samples(const InputShapes& shapes);

  EngineMaker make_;
  BuildOptions options_;
  Samples samples_;
  bool has_tried_range_ = false;
  std::optional<Engine> engine_;
  std::optional<Context> context_;
  std::vector<std::string> output_names_;
};

}  // namespace pumice
