#include "compress/activations.h"

#include <algorithm>
#include <utility>

#include "api/compile.h"
#include "base/errors.h"
#include "passes/rewriting.h"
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

}  // namespace

ActivationRunner::ActivationRunner(const ModelSource& model, const Samples& samples,
                                   const BuildOptions& build, const std::set<std::string>& wanted)
    : model_(model), samples_(samples), progress_(build.progress) {
  if (samples.count <= 0 || !samples.read)
    bad_input("data-empty", "there are no samples to measure the model on",
              "give at least one; a few hundred are usual");
  const NamedTensors first = samples.read(0);
  BuildOptions in_floats = build;
  in_floats.calib.clear();
  options_ = measuring_options(in_floats);
  if (build.sparsity == Sparsity::Force) options_.sparsity = Sparsity::Force;
  for (const auto& [name, tensor] : joined_samples(std::vector(batch_of(first), first)))
    if (!options_.values.contains(name)) options_.shapes[name] = tensor.shape();
  graph_ = model.import(options_);
  double bytes = 0;
  for (const auto& [name, value] : named_activations(graph_)) {
    if (!wanted.empty() && !wanted.contains(name)) continue;
    bytes += optimum_bytes(graph_, value);
    if (groups_.empty() || bytes > kMostObservedBytes) {
      groups_.emplace_back();
      bytes = optimum_bytes(graph_, value);
    }
    groups_.back().push_back(name);
  }
}

Engine ActivationRunner::probe_engine(std::size_t group, const BuildOptions& options) const {
  Graph graph = model_.import(options);
  const std::vector<std::pair<std::string, ValueId>> found = named_activations(graph);
  const std::map<std::string, ValueId> values(found.begin(), found.end());
  // The model's own outputs come first; the passes drop whatever only they need.
  const int own_outputs = static_cast<int>(graph.outputs().size());
  for (const std::string& name : groups_[group])
    if (values.contains(name)) graph.add_output("observed " + name, values.at(name));
  for (int i = 0; i < own_outputs; ++i)
    graph.set_output(i, graph.add_constant(Tensor(DataType::Float32, {1})));
  return make_engine(compile(std::move(graph), options), {.threads = options.threads});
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
    if (progress_)
      progress_(stage, static_cast<std::int64_t>(group) * samples_.count + index + 1,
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
  if (!probe_ || probed_group_ != group) {
    probe_.emplace([this, group](const BuildOptions& options) { return probe_engine(group, options); },
                   options_, samples_);
    probed_group_ = group;
  }
  const NamedTensors outputs = probe_->run_named(batch);
  for (const std::string& name : groups_[group]) {
    const auto output = outputs.find("observed " + name);
    if (output != outputs.end()) observe(name, output->second.cast(DataType::Float32), weight);
  }
}

}  // namespace pumice
