#include "compress/prune/replay.h"

#include <fmt/core.h>

#include <unistd.h>

#include <algorithm>

#include "api/compile.h"
#include "base/interruption.h"
#include "base/text.h"
#include "compress/rewrite/rewrite.h"
#include "compress/rewrite/run_samples.h"
#include "onnx/import_parsed.h"
#include "runtime/engine_state.h"

namespace pumice::pruning {
namespace {

constexpr double kMostReplayedBytes = 4e9;

std::vector<std::string> tensors_read(const OnnxNode& node) {
  std::vector<std::string> reads = node.inputs;
  reads.insert(reads.end(), node.outer_reads.begin(), node.outer_reads.end());
  std::erase(reads, "");
  return reads;
}

const std::string& first_named(const std::vector<std::string>& outputs) {
  static const std::string kNone;
  const auto found =
      std::find_if(outputs.begin(), outputs.end(), [](const std::string& name) { return !name.empty(); });
  return found == outputs.end() ? kNone : *found;
}

/// The most that a replay holds for each batch, between its layers.
double replayed_bytes(const Recording& recording) {
  const Tensors& tensors = recording.tensors.value();
  const auto bytes_of = [&](const std::string& tensor) {
    return tensors.has(tensor) && tensors.varies(tensor)
               ? static_cast<double>(element_count(tensors.shape(tensor)) * size_of(tensors.type(tensor)))
               : 0;
  };
  std::map<std::string, std::set<int>> unread;
  double live = 0, most = 1;
  for (const std::string& input : recording.model.inputs()) live += bytes_of(input);
  for (const OnnxNode* node : recording.nodes) {
    for (const std::string& output : node->outputs) {
      for (const OnnxNode* user : recording.model.users(output)) unread[output].insert(user->id);
      if (unread.contains(output)) live += bytes_of(output);
    }
    if (node->is("Conv") || node->is("Gemm") || node->is("MatMul")) most = std::max(most, live);
    for (const std::string& input : tensors_read(*node))
      if (unread.contains(input) && unread[input].erase(node->id) != 0 && unread[input].empty())
        live -= bytes_of(input);
  }
  return most;
}

onnx::StoredTensor as_initializer(const std::string& name, const Tensor& value) {
  return {name, static_cast<int>(value.type()), value.shape(), value.bytes()};
}

/// Those of measuring_options() that do not name the whole model's tensors.
BuildOptions running_options(const BuildOptions& build) {
  return measuring_options(
      {.device = measuring_options(build).device, .threads = build.threads, .cache_dir = build.cache_dir});
}

}  // namespace

Recording::Recording(const Model& original, const Samples& samples, std::int64_t most_samples,
                     const BuildOptions& build)
    : model(original),
      file(model.to_file()),
      parsed(onnx::parse_model(file.proto, file.path)),
      nodes(model.nodes()),
      running(running_options(build)) {
  const double memory =
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
  const double budget = std::min(kMostReplayedBytes, memory / 2);
  const auto shapes_of = [&](const SampleBatch& batch) {
    InputShapes own;
    for (const auto& [name, tensor] : batch.inputs)
      if (!build.values.contains(name)) own[name] = tensor.shape();
    return own;
  };
  const FixedBatches fixed = fixed_batches(file);
  InputShapes first_shapes;
  std::int64_t batch_size = 1, other_shapes = 0;
  for_each_batch(fixed, spread_samples(samples, 1), [&](const SampleBatch& batch) {
    first_shapes = shapes_of(batch);
    batch_size = batch.size;
  });
  tensors.emplace(model, BuildOptions{.shapes = first_shapes, .values = build.values});
  // A refit replays two models.
  const auto room =
      std::max<std::int64_t>(static_cast<std::int64_t>(budget / 2 / replayed_bytes(*this)), 1) * batch_size;
  const Samples taken = spread_samples(samples, std::min(most_samples, room));
  // Where a window lies is worked out once, for one size of image.
  const bool has_windows = std::ranges::any_of(
      nodes, [](const OnnxNode* node) { return node->is("Conv") || node->is("ConvTranspose"); });
  std::multimap<InputShapes, NamedTensors> batches;
  for_each_batch(fixed, taken, [&](const SampleBatch& batch) {
    if (build.progress) build.progress("reading the samples", batch.first + batch.count, taken.count);
    const bool is_taken = !has_windows || shapes_of(batch) == first_shapes;
    if (is_taken) batches.emplace(shapes_of(batch), batch.inputs);
    (is_taken ? sample_count : other_shapes) += batch.count;
  });
  for (const auto& [own_shapes, batch] : batches) {
    shapes.push_back(own_shapes);
    for (const auto& [name, tensor] : batch) inputs[name].push_back(tensor);
  }
  batch_count = std::ssize(shapes);
  if (!build.notice) return;
  if (room < std::min(samples.count, most_samples))
    build.notice(
        fmt::format("{} of the {} samples are used, since the activations of more would not fit in {}", room,
                    samples.count, bytes_text(budget)));
  if (other_shapes > 0)
    build.notice(
        fmt::format("{} samples are left out, since their shapes differ from the first one's; --shape "
                    "gives all images one size",
                    other_shapes));
}

Recording::Recording(const Model& original, const Recording& other, const BuildOptions& build)
    : model(original),
      file(model.to_file()),
      parsed(onnx::parse_model(file.proto, file.path)),
      tensors(std::in_place, model, BuildOptions{.shapes = other.shapes.front(), .values = build.values}),
      nodes(model.nodes()),
      inputs(other.inputs),
      shapes(other.shapes),
      batch_count(other.batch_count),
      sample_count(other.sample_count),
      running(other.running) {}

std::optional<Tensor> Recording::fixed_value(const std::string& tensor) const {
  return shapes.front() == shapes.back() ? tensors->value_at_these_shapes(tensor) : tensors->constant(tensor);
}

Replay::Replay(const Recording& recording, const std::vector<std::string>& goals)
    : recording_(recording), known_(recording.inputs) {
  for (const onnx::ModelNode& node : recording.parsed.graph.nodes)
    parsed_by_output_[first_named(node.outputs)] = &node;
  for (const OnnxNode* node : missing_nodes(goals)) waiting_.insert(node->id);
}

void Replay::replace(const WeightLayer& layer, const LayerValues& values) {
  replaced_[{layer.node->id, 1}] = values.weights;
  if (values.bias) replaced_[layer.bias_site.value()] = *values.bias;
}

std::vector<const OnnxNode*> Replay::missing_nodes(std::vector<std::string> tensors) const {
  std::set<int> missing;
  while (!tensors.empty()) {
    const std::string tensor = std::move(tensors.back());
    tensors.pop_back();
    const OnnxNode* node = recording_.model.producer(tensor);
    if (node == nullptr || known_.contains(tensor) || recording_.fixed_value(tensor) ||
        !missing.insert(node->id).second)
      continue;
    for (std::string& read : tensors_read(*node)) tensors.push_back(std::move(read));
  }
  std::vector<const OnnxNode*> ordered = recording_.nodes;
  std::erase_if(ordered, [&](const OnnxNode* node) { return !missing.contains(node->id); });
  return ordered;
}

bool Replay::is_awaited(const std::string& tensor) const {
  const std::vector<const OnnxNode*> users = recording_.model.users(tensor);
  return std::any_of(users.begin(), users.end(),
                     [&](const OnnxNode* user) { return waiting_.contains(user->id); });
}

onnx::Model Replay::piece(const std::vector<const OnnxNode*>& nodes,
                          const std::vector<std::string>& outputs) const {
  onnx::Model part{.opsets = recording_.parsed.opsets, .functions = recording_.parsed.functions};
  std::set<std::string> defined;
  for (const OnnxNode* node : nodes) {
    onnx::ModelNode& copy = part.graph.nodes.emplace_back(*parsed_by_output_.at(first_named(node->outputs)));
    for (auto entry = replaced_.lower_bound({node->id, 0}); entry != replaced_.lower_bound({node->id + 1, 0});
         ++entry) {
      const std::size_t index = entry->first.index;
      copy.inputs.resize(std::max(copy.inputs.size(), index + 1));
      copy.inputs[index] = fmt::format("%refitted {} {}", node->id, index);
      defined.insert(copy.inputs[index]);
      part.graph.initializers.push_back(as_initializer(copy.inputs[index], entry->second));
    }
    for (const std::string& tensor : tensors_read(*node)) {
      if (!defined.insert(tensor).second) continue;
      if (const std::optional<Tensor> value = recording_.fixed_value(tensor)) {
        part.graph.initializers.push_back(as_initializer(tensor, *value));
      } else {
        part.graph.inputs.push_back({.name = tensor});
      }
    }
    defined.insert(node->outputs.begin(), node->outputs.end());
  }
  for (const std::string& output : outputs) part.graph.outputs.push_back({.name = output});
  return part;
}

void Replay::run(onnx::Model piece) {
  BuildOptions options = recording_.running;
  std::optional<Context> context;
  std::vector<Ints> built_shapes;
  for (std::int64_t batch = 0; batch < recording_.batch_count; ++batch) {
    interruption_point();
    std::vector<Tensor> inputs;
    std::vector<Ints> shapes;
    for (onnx::Declaration& declared : piece.graph.inputs) {
      Tensor& value = known_.at(declared.name)[batch];
      const bool is_kept = is_awaited(declared.name) || recording_.inputs.contains(declared.name);
      const Tensor input = is_kept ? value : std::move(value);
      // What follows from the batch's shapes may be a size, which a build has to know.
      if (!is_float(input.type()) && recording_.tensors->value_at_these_shapes(declared.name)) {
        options.values[declared.name] = input;
      } else {
        inputs.push_back(input);
      }
      shapes.push_back(input.shape());
      declared.element = static_cast<int>(input.type());
      declared.shape.emplace();
      for (const std::int64_t size : input.shape()) declared.shape->push_back({size});
    }
    if (!context || shapes != built_shapes || recording_.shapes[batch] != recording_.shapes[batch - 1]) {
      built_shapes = shapes;
      context.emplace(make_engine(compile(onnx::import_model(piece, recording_.file, options), options),
                                  {.threads = options.threads})
                          .create_context());
    }
    std::vector<Tensor> outputs = context->run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      known_[piece.graph.outputs[i].name].push_back(std::move(outputs[i]));
  }
  for (const onnx::Declaration& input : piece.graph.inputs)
    if (!is_awaited(input.name) && !recording_.inputs.contains(input.name)) known_.erase(input.name);
}

std::vector<Series> Replay::values(const std::vector<std::string>& tensors) {
  // What is here already may be read, and so let go, by what has to run.
  std::map<std::string, Series> found;
  for (const std::string& tensor : tensors) {
    if (known_.contains(tensor)) found[tensor] = known_.at(tensor);
    if (const std::optional<Tensor> value = recording_.fixed_value(tensor))
      found[tensor] = Series(recording_.batch_count, *value);
  }
  const std::vector<const OnnxNode*> nodes = missing_nodes(tensors);
  for (const OnnxNode* node : nodes) waiting_.erase(node->id);
  std::vector<std::string> outputs;
  for (const OnnxNode* node : nodes)
    for (const std::string& output : node->outputs)
      if (recording_.tensors->has(output) && !known_.contains(output) &&
          (is_awaited(output) || std::count(tensors.begin(), tensors.end(), output) != 0))
        outputs.push_back(output);
  if (!nodes.empty()) run(piece(nodes, outputs));

  std::vector<Series> series;
  for (const std::string& tensor : tensors)
    series.push_back(found.contains(tensor) ? found.at(tensor) : known_.at(tensor));
  for (const std::string& output : outputs)
    if (!is_awaited(output)) known_.erase(output);
  return series;
}

}  // namespace pumice::pruning
