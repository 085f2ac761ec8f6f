#include "compress/activations.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "io/input_file.h"
#include "passes/rewriting.h"
#include "plan/compile.h"
#include "runtime/engine_state.h"

namespace pumice {
namespace {

constexpr double kMostObservedBytes = 1 << 29;

/// The named floats that depend on the inputs, in the order in which they are computed.
std::vector<std::pair<std::string, ValueId>> named_activations(const Graph& graph) {
  std::vector<std::pair<std::string, ValueId>> found;
  std::vector<bool> varies(graph.value_count());
  const auto add = [&](ValueId id) {
    varies[static_cast<int>(id)] = true;
    const Value& value = graph.value(id);
    if (!value.name.empty() && is_float(value.type.element)) found.emplace_back(value.name, id);
  };
  for (const ValueId input : graph.inputs()) add(input);
  for (const NodeId id : graph.needed_nodes()) {
    const Node& node = graph.node(id);
    if (std::any_of(node.inputs.begin(), node.inputs.end(),
                    [&](ValueId input) { return varies[static_cast<int>(input)]; }))
      for (const ValueId output : node.outputs) add(output);
  }
  for (const Output& output : graph.outputs())
    if (varies[static_cast<int>(output.value)] && is_float(graph.type(output.value).element) &&
        output.name != graph.value(output.value).name)
      found.emplace_back(output.name, output.value);
  return found;
}

NamedTensors joined_samples(const std::vector<NamedTensors>& samples) {
  NamedTensors batch;
  for (const auto& entry : samples[0]) {
    std::vector<Tensor> parts;
    parts.reserve(samples.size());
    for (const NamedTensors& sample : samples) parts.push_back(sample.at(entry.first));
    batch[entry.first] = io::concatenate_samples(parts, entry.first);
  }
  return batch;
}

}  // namespace

ActivationRunner::ActivationRunner(const ModelSource& model, const Samples& samples,
                                   const BuildOptions& build)
    : model_(model), samples_(samples), build_(build) {
  if (samples.count <= 0 || !samples.read)
    bad_input("data-empty", "there are no samples to measure the model on",
              "give at least one; a few hundred are usual");
  const NamedTensors first = samples.read(0);
  graph_ = model.import(options_for(joined_samples(std::vector(batch_of(first), first))));
  double bytes = 0;
  for (const auto& [name, value] : named_activations(graph_)) {
    bytes += optimum_bytes(graph_, value);
    if (groups_.empty() || bytes > kMostObservedBytes) {
      groups_.emplace_back();
      bytes = optimum_bytes(graph_, value);
    }
    groups_.back().push_back(name);
  }
}

/// How many such samples make a batch.
std::int64_t ActivationRunner::batch_of(const NamedTensors& sample) const {
  std::int64_t batch = 0;
  for (const auto& [name, tensor] : sample) {
    const auto fixed = model_.batches.find(name);
    if (tensor.rank() == 0 || tensor.shape()[0] != 1 || fixed == model_.batches.end() ||
        (batch != 0 && batch != fixed->second))
      return 1;
    batch = fixed->second;
  }
  return std::max<std::int64_t>(batch, 1);
}

BuildOptions ActivationRunner::options_for(const NamedTensors& batch) const {
  // A named target may be absent, and is no reason to prefer one device here.
  BuildOptions options{
      .device = build_.target.empty() && build_.device != Device::Dla ? build_.device : Device::Auto,
      .sparsity = build_.sparsity == Sparsity::Force ? Sparsity::Force : Sparsity::Off,
      .values = build_.values,
      .threads = build_.threads,
      .tune = false,
      .cache_dir = build_.cache_dir};
  if (build_.plan_only) options.device = Device::Auto;
  for (const auto& [name, tensor] : batch)
    if (!options.values.contains(name)) options.shapes[name] = tensor.shape();
  return options;
}

void ActivationRunner::run(std::string_view stage, const Observer& observe) {
  for (std::size_t group = 0; group < groups_.size(); ++group) run_group(group, stage, observe);
}

void ActivationRunner::run_group(std::size_t group, std::string_view stage, const Observer& observe) {
  const std::int64_t size = batch_of(samples_.read(0));
  std::vector<NamedTensors> waiting;
  for (std::int64_t index = 0; index < samples_.count; ++index) {
    NamedTensors sample = samples_.read(index);
    if (batch_of(sample) == 1) {
      run_batch(group, sample, size, observe);
    } else {
      waiting.push_back(std::move(sample));
      if (std::ssize(waiting) == batch_of(waiting[0]))
        run_batch(group, joined_samples(std::exchange(waiting, {})), size, observe);
    }
    if (build_.progress)
      build_.progress(stage, static_cast<std::int64_t>(group) * samples_.count + index + 1,
                      std::ssize(groups_) * samples_.count);
  }
  if (waiting.empty()) return;
  // Which samples come last must not matter. So the batch is filled with copies of one, and a whole batch of
  // those copies is then counted against it.
  const NamedTensors filler = waiting[0];
  const std::int64_t batch = batch_of(filler), missing = batch - std::ssize(waiting);
  waiting.resize(batch, filler);
  run_batch(group, joined_samples(waiting), size, observe);
  run_batch(group, joined_samples(std::vector(batch, filler)), -missing * size / batch, observe);
}

void ActivationRunner::run_batch(std::size_t group, const NamedTensors& batch, std::int64_t weight,
                                 const Observer& observe) {
  const BuildOptions options = options_for(batch);
  const std::vector<std::string>& names = groups_[group];
  if (!probe_ || probe_->group != group || probe_->shapes != options.shapes) {
    probe_.reset();
    Graph graph = model_.import(options);
    const std::vector<std::pair<std::string, ValueId>> found = named_activations(graph);
    const std::map<std::string, ValueId> values(found.begin(), found.end());
    // The model's own outputs come first; the passes drop whatever only they need.
    const int own_outputs = static_cast<int>(graph.outputs().size());
    for (const std::string& name : names)
      if (values.contains(name)) graph.add_output("observed " + name, values.at(name));
    for (int i = 0; i < own_outputs; ++i)
      graph.set_output(i, graph.add_constant(Tensor(DataType::Float32, {1})));
    const Engine engine = make_engine(compile(std::move(graph), options), {.threads = build_.threads});
    probe_.emplace(Probe{options.shapes, group, engine, engine.create_context()});
  }
  NamedTensors inputs = batch;
  for (const auto& entry : options.values) inputs.erase(entry.first);
  const NamedTensors outputs = probe_->context.run_named(inputs);
  for (const std::string& name : names) {
    const auto output = outputs.find("observed " + name);
    if (output != outputs.end()) observe(name, output->second.cast(DataType::Float32), weight);
  }
}

}  // namespace pumice
