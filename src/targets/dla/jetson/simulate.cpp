// What runs a Jetson's subgraph on this machine. Each layer is a step of its own, so that one with no NVDLA
// form costs its neighbours nothing, and so that every result can be read back.
#include <map>

#include "base/record_fields.h"
#include "ir/storage.h"
#include "passes/precision/precision.h"
#include "reference/interpreter.h"
#include "targets/dla/jetson/limits.h"
#include "targets/dla/jetson/subgraph.h"
#include "targets/dla/profiles/decisions.h"
#include "targets/dla/runtime/stored.h"
#include "targets/nvdla/compiler/compiler.h"

namespace pumice::dla {
namespace {

[[maybe_unused]] const ReferenceRunner kOfferedReference = reference_runner() =
    [](const Graph& graph, std::span<const Tensor> inputs) { return reference::run(graph, inputs); };

class StepWriter {
 public:
  StepWriter(const JetsonSubgraph& subgraph, const BuildOptions& options)
      : subgraph_(subgraph), graph_(subgraph.graph), options_(options) {
    for (const ValueId input : graph_.inputs()) add_slot(input);
    program_.input_count = static_cast<int>(slots_.size());
    program_.threads = options.threads;
  }

  /// Gives the simulator's reason, if the layer runs in the reference.
  std::optional<Decision> add_layer(const JetsonLayer& layer) {
    const Cut cut = cut_of(graph_, {layer.node});
    BuildOptions own{.precision = layer.is_int8 ? Precision::Int8 : Precision::Fp16};
    Step& step = program_.steps.emplace_back();
    for (const ValueId input : cut.inputs)
      step.inputs.push_back(step_tensor(input, slots_.at(input), read_as(input, layer.is_int8), own));
    for (const ValueId output : cut.outputs)
      step.outputs.push_back(step_tensor(output, add_slot(output), subgraph_.storage_of(output), own));

    Graph alone = extract(graph_, cut);
    const nvdla::Compiler compiler(alone, nvdla::nv_full(), own);
    const nvdla::Piece piece = nvdla::whole_graph(alone);
    for (const NodeId id : piece.nodes) {
      const Decision& verdict = compiler.can_compile(id);
      if (verdict.applied && !compiler.only_relabels(id)) continue;
      step.graph = extract(graph_, cut);
      assign_precision(*step.graph, own, Device::Cuda);
      return verdict.applied ? std::nullopt : std::optional(verdict);
    }
    step.executable = compiler.compile(piece).executable;
    return std::nullopt;
  }

  Record finish() {
    for (const Output& output : graph_.outputs()) {
      // The passes have made a constant of it.
      if (!slots_.contains(output.value))
        program_.steps.push_back(
            {.outputs = {{add_slot(output.value), output.name, graph_.type(output.value)}},
             .graph = extract(graph_, {.outputs = {output.value}})});
      program_.results.push_back(slots_.at(output.value));
    }
    return to_record(program_);
  }

 private:
  int add_slot(ValueId value) { return slots_.emplace(value, static_cast<int>(slots_.size())).first->second; }

  Type read_as(ValueId value, bool is_int8) const {
    const std::optional<float> scale = scale_of(graph_, value, options_);
    if (!is_int8 || !scale || *scale == 1) return {DataType::Float16};
    return {DataType::Int8, {}, Quantization{{*scale}}};
  }

  /// Also gives the step's own build the tensor's scale.
  StepTensor step_tensor(ValueId id, int slot, const Type& storage, BuildOptions& own) const {
    const Value& value = graph_.value(id);
    if (!is_float(value.type.element)) return {slot, value.name, value.type};
    if (storage.quantization) own.calib[value.name] = storage.quantization->scales[0];
    return {slot, value.name, value.type, stored_like(storage, value.type.shape)};
  }

  const JetsonSubgraph& subgraph_;
  const Graph& graph_;
  const BuildOptions& options_;
  std::map<ValueId, int> slots_;
  StoredSteps program_;
};

}  // namespace

int add_simulation(const JetsonSubgraph& subgraph, const Job& job, Segment& segment) {
  StepWriter writer(subgraph, job.options);
  const auto count = std::ssize(subgraph.layers);
  int in_reference = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (job.options.progress) job.options.progress("compiling for the simulator", i, count);
    const std::optional<Decision> obstacle = writer.add_layer(subgraph.layers[i]);
    if (!obstacle) continue;
    ++in_reference;
    Layer& layer = segment.layers[i];
    layer.decisions.push_back(
        kSimulationRule.applied("here it runs in the reference, rounded to " + layer.precision +
                                ", as the simulator has no form for it: " + obstacle->why));
  }
  if (job.options.progress) job.options.progress("compiling for the simulator", count, count);
  segment.program = writer.finish();
  return in_reference;
}

}  // namespace pumice::dla
