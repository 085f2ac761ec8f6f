#include "compress/rewrite/rewrite.h"

#include <algorithm>
#include <filesystem>

#include "api/building.h"
#include "api/compile.h"
#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "compress/eval/comparison.h"
#include "compress/rounding_noise.h"
#include "io/seeded_input.h"
#include "passes/precision/precision.h"

namespace pumice {
namespace {

constexpr std::int64_t kHeldOutStride = 16, kMostHeldOut = 128, kFewestToHoldOut = 8, kSeededSamples = 4;

onnx::ModelFile read_rewritable(const std::string& path) {
  if (is_engine_file(path))
    bad_input("usage", in_quotes(path) + " is an engine, and only an ONNX file can be rewritten",
              "give the model that it was built from");
  return onnx::read_model(path);
}

/// Plans a model that does nothing, so that a misspelt target is refused before the long work.
Device device_of_build(const BuildOptions& build) {
  Graph graph;
  graph.add_output("y", graph.add_input("x", {DataType::Float32, {1, 1, 1, 1}}));
  const Plan plan =
      compile(std::move(graph), {.device = build.device,
                                 .target = build.target,
                                 .precision = build.precision,
                                 .tune = false,
                                 .plan_only = true,
                                 .dla = {.core = build.dla.core, .jetpack = build.dla.jetpack}});
  return plan.device != Device::Auto ? plan.device : plan.segments.at(0).device;
}

Samples some_of(const Samples& samples, const Ints& indices) {
  return {std::ssize(indices),
          [read = samples.read, indices](std::int64_t i) { return read(indices.at(i)); }};
}

bool takes_any_batch_of_images(const onnx::ModelFile& model) {
  const std::vector<onnx::DeclaredInput> inputs = onnx::declared_inputs(model);
  return inputs.size() == 1 && inputs[0].shape.size() == 4 && inputs[0].shape[0] < 0;
}

Samples seeded_samples(const onnx::ModelFile& model, const BuildOptions& build, DataUse use) {
  std::vector<TensorInfo> inputs;
  const Graph graph = onnx::import_model(model, build);
  for (const ValueId id : graph.inputs()) {
    inputs.push_back({graph.value(id).name, graph.type(id).element});
    for (const Dim& size : graph.type(id).shape) inputs.back().shape.push_back(size.optimum(graph.symbols));
  }
  // The batch of --shape is for the estimates, and may take minutes here. Only `dla-prepare` may fix it.
  if (use == DataUse::Fit && inputs.size() == 1 && takes_any_batch_of_images(model)) inputs[0].shape[0] = 1;
  return {kSeededSamples, [inputs](std::int64_t index) {
            NamedTensors sample;
            for (const TensorInfo& input : inputs)
              sample[input.name] =
                  io::seeded_input(input.type, input.shape, index * inputs.size() + sample.size());
            return sample;
          }};
}

void take_open_shapes(const onnx::ModelFile& model, const NamedTensors& sample, BuildOptions& build) {
  const std::vector<onnx::DeclaredInput> inputs = onnx::declared_inputs(model);
  if (inputs.size() == 1 && build.shapes.contains("")) return;
  for (const onnx::DeclaredInput& input : inputs) {
    const auto given = sample.find(input.name);
    if (given == sample.end() || build.values.contains(input.name) || build.max_shapes.contains(input.name) ||
        build.min_shapes.contains(input.name))
      continue;
    Ints shape = given->second.shape();
    if (input.has_rank && shape.size() != input.shape.size()) continue;
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis)
      if (input.shape[axis] >= 0) shape[axis] = input.shape[axis];
    build.shapes.try_emplace(input.name, shape);
  }
}

void estimate_figures(const Engine& engine, ModelFigures& figures) {
  figures = {.bytes = figures.bytes, .precision = engine.build_options().precision, .top1 = figures.top1};
  for (const Layer& layer : engine.layers()) {
    figures.operations += layer.operations / (layer.sparsity && layer.sparsity->used ? 2 : 1);
    figures.time_ms += layer.time_ms;
    ++figures.layers;
    figures.dla_layers += static_cast<int>(layer.device == Device::Dla);
    figures.dla_subgraphs = std::max(figures.dla_subgraphs, layer.dla_subgraph + 1);
  }
}

/// A time depends on which tensors have scales, and hardly on their values. None for a Q/DQ model.
TensorNumbers stand_in_scales(const Graph& graph) {
  constexpr float kAnyScale = 0.05f;
  TensorNumbers scales;
  for (int index = 0; index < graph.value_count(); ++index) {
    const Value& value = graph.value(ValueId{index});
    if (value.type.quantization) return {};
    if (!value.name.empty() && !value.constant && is_float(value.type.element))
      scales[value.name] = kAnyScale;
  }
  return scales;
}

/// Its time is then the GPU's, under the DLA's name.
void note_if_off_dla(const Engine& engine, RewriteReport& report) {
  if (report.after.dla_layers > 0 || report.before.dla_layers == 0) return;
  for (const Layer& layer : engine.layers())
    for (const Decision& decision : layer.decisions)
      if (!decision.applied && decision.rule == "dla-explicit-quantization") {
        Decision& note = report.decisions.emplace_back(decision);
        note.why = "the new model leaves the DLA, so its time below is the GPU's: " + note.why;
        return;
      }
}

std::int64_t bytes_of_model(const onnx::ModelFile& model) {
  std::map<const std::byte*, std::size_t> files{{model.proto.data(), model.proto.size()}};
  for (const auto& entry : model.external) files[entry.second.data()] = entry.second.size();
  std::size_t bytes = 0;
  for (const auto& file : files) bytes += file.second;
  return static_cast<std::int64_t>(bytes);
}

}  // namespace

std::string_view name_of(TestSource source) {
  switch (source) {
    case TestSource::TestData: return "test-data";
    case TestSource::HeldOut: return "held-out";
    default: return "seeded";
  }
}

Samples spread_samples(const Samples& samples, std::int64_t most) {
  Ints indices(std::min(samples.count, most));
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i * samples.count / std::ssize(indices);
  return some_of(samples, indices);
}

Engine planned_engine(const onnx::ModelFile& model, BuildOptions options) {
  options.plan_only = options.strip = true;
  options.tune = false;
  options.progress = nullptr;
  options.notice = nullptr;
  if (has_only_int8(options.target)) options.precision = Precision::Int8;
  if (takes_scales(options.precision) && options.calib.empty())
    options.calib = stand_in_scales(onnx::import_model(model, options));
  return build_engine(model, options, {.threads = options.threads});
}

double planned_ms(const Engine& engine) {
  double ms = 0;
  for (const Layer& layer : engine.layers()) ms += layer.time_ms;
  return ms;
}

Rewrite::Rewrite(const std::string& model_path, std::string output_path, const RewriteOptions& options,
                 DataUse use)
    : original_(read_rewritable(model_path)),
      output_path_(std::move(output_path)),
      model(original_),
      before(options.build) {
  model.check_output(output_path_);
  device_ = device_of_build(before);
  const Samples& labelled = options.test_data.count > 0 ? options.test_data : options.data;
  if (labelled.count > 0)
    take_open_shapes(original_, (options.data.count > 0 ? options.data : labelled).read(0), before);
  after = before;
  if (!options.labels.empty() && std::ssize(options.labels) != labelled.count)
    bad_input("labels-count",
              fmt::format("there are {} labels for {} samples", options.labels.size(), labelled.count),
              "give one label for each sample of --test-data or, without that, of --data");

  if (use == DataUse::Fit) fit_ = options.data;
  if (options.test_data.count > 0 || (use == DataUse::TestOnly && labelled.count > 0)) {
    test_ = labelled;
    labels_ = options.labels;
    report.test_source = TestSource::TestData;
  } else if (options.data.count >= kFewestToHoldOut) {
    hold_out(options);
  } else if (!options.labels.empty()) {
    bad_input("labels-count",
              fmt::format("{} samples are too few to hold any out for the labels", labelled.count),
              "give other samples as --test-data");
  } else {
    test_ = seeded_samples(original_, before, use);
  }
  report.fit_samples = fit_.count;
  report.test_samples = test_.count;
}

/// They are spread evenly, since a folder is often in the order of its classes.
void Rewrite::hold_out(const RewriteOptions& options) {
  const std::int64_t count = options.data.count;
  const std::int64_t stride = count / std::clamp<std::int64_t>(count / kHeldOutStride, 1, kMostHeldOut);
  Ints fitted, held;
  for (std::int64_t i = 0; i < count; ++i) ((i + 1) % stride == 0 ? held : fitted).push_back(i);
  fit_ = some_of(options.data, fitted);
  test_ = some_of(options.data, held);
  if (!options.labels.empty())
    for (const std::int64_t index : held) labels_.push_back(options.labels[index]);
  report.test_source = TestSource::HeldOut;
}

void Rewrite::compare() {
  model.remove_dead_code();
  ModelRunner old_model(original_, before, test_), new_model(model.to_file(), after, test_);
  Evaluation result = eval::compare_models(old_model, new_model, fixed_batches(original_),
                                           {.build = before, .data = test_, .labels = {labels_}});
  report.errors = std::move(result.errors);
  if (report.test_source == TestSource::Seeded) return;
  if (const Score* top1 = eval::find_score(result, "top1")) {
    report.before.top1 = top1->original;
    report.after.top1 = top1->value;
  }
  report.task = result.task;
  report.reading = std::move(result.reading);
  report.scores = std::move(result.scores);
}

RewriteReport Rewrite::finish() {
  if (report.errors.empty()) compare();
  const Engine engine = planned_engine(original_, before);
  report.target = engine.target();
  estimate_figures(engine, report.before);
  const Engine rewritten = planned_engine(model.to_file(), after);
  estimate_figures(rewritten, report.after);
  note_if_off_dla(rewritten, report);
  report.files = model.save(output_path_, before);
  report.before.bytes = bytes_of_model(original_);
  for (const std::string& path : report.files)
    if (is_regular_file(path))
      report.after.bytes += static_cast<std::int64_t>(std::filesystem::file_size(path));
  return report;
}

}  // namespace pumice
