#include "targets/cuda/plan/schedule.h"

#include <algorithm>
#include <unordered_set>

#include "base/errors.h"
#include "passes/hoist_views.h"
#include "passes/passes.h"
#include "plan/link_layers.h"
#include "plan/precision.h"
#include "runtime/activation.h"
#include "targets/cuda/plan/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kEpilogueOperands(
    "gpu-epilogue-operands",
    "A GPU kernel holds its sums in registers, which leaves room for a few further tensors in its "
    "epilogue. Work that needs more runs as a kernel of its own.");

constexpr std::size_t kMostEpilogueOperands = 5;

std::optional<Decision> check_gpu_epilogue(const Graph& graph, const Node& fused) {
  if (fused.as<Loops>() != nullptr) return std::nullopt;
  if (fused.as<MatMul>() != nullptr && !has_constant_matrix(graph, fused))
    return kEpilogueOperands.declined("the kernel for a product of two computed tensors has no epilogue");
  const std::size_t operands = fused.inputs.size() - kFirstEpilogueInput;
  if (operands > kMostEpilogueOperands)
    return kEpilogueOperands.declined(fmt::format(
        "the epilogue would read {} tensors, and has registers for {}", operands, kMostEpilogueOperands));
  const Expr& epilogue =
      fused.as<Conv>() != nullptr ? fused.as<Conv>()->epilogue : fused.as<MatMul>()->epilogue;
  for (const Term& term : epilogue.terms)
    if (term.op == ScalarOp::Checked)
      return kEpilogueOperands.declined(
          "the work that follows checks its indices, which only a kernel of its own does");
  return std::nullopt;
}

void link_jobs(const Graph& graph, Schedule& schedule) {
  std::unordered_set<std::string_view> in_memory;
  for (const auto& activation : schedule.activations) in_memory.insert(activation.first);
  const auto is_kept_inside = [&](const LayerTensor& tensor) { return !in_memory.contains(tensor.name); };
  std::vector<Layer> layers;
  for (Job& job : schedule.jobs) {
    std::vector<LayerTensor>& outputs = layers.emplace_back(std::move(job.layer)).outputs;
    if (!std::ranges::all_of(outputs, is_kept_inside)) std::erase_if(outputs, is_kept_inside);
  }
  link_layers(graph, layers);
  for (std::size_t i = 0; i < layers.size(); ++i) schedule.jobs[i].layer = std::move(layers[i]);
}

}  // namespace

void Job::choose(const Candidate& candidate, Storage& storage) {
  // Candidates share their code so that they can be timed quickly. A long one gains from code of its own.
  constexpr double kLeastSpecialisedMicroseconds = 15;
  storage.compiles_sizes_in = candidate.estimated_us >= kLeastSpecialisedMicroseconds;
  call = candidate.write(storage);
  storage.compiles_sizes_in = false;
  layer.kernel = candidate.label;
  layer.time_ms = candidate.estimated_us / 1000;
  layer.padded_operations = std::max(candidate.padded_operations, layer.operations);
  if (layer.sparsity) layer.sparsity->used = candidate.sparse;
}

Schedule make_schedule(Graph graph, const Target& target, const BuildOptions& options) {
  hoist_views(graph);
  expand_composites(graph, has_whole_kernel);
  conv_transpose_to_conv(graph);
  fuse_epilogues(graph, check_gpu_epilogue);
  fuse_pointwise(graph);
  assign_precision(graph, options, Device::Cuda);
  remove_dead_code(graph);

  Schedule schedule{.storage = {.symbols = graph.symbols}, .decisions = graph.decisions};
  auto bind = [&](const std::string& name, ValueId value, std::vector<Binding>& bindings) {
    View view =
        schedule.storage.allocate(name, graph.type(value), Layout::row_major(graph.type(value).rank()));
    bindings.push_back({view.place.index, view.type});
    return view;
  };
  std::vector<View> inputs, outputs;
  for (const ValueId input : graph.inputs())
    inputs.push_back(bind(graph.value(input).name, input, schedule.inputs));
  for (const Output& output : graph.outputs())
    outputs.push_back(bind(output.name, output.value, schedule.outputs));
  Lowering lowering({schedule, target, options}, graph, schedule.steps);
  lowering.lower(inputs, outputs);
  for (int id = 0; id < graph.value_count(); ++id) {
    const View* view = lowering.find_view(ValueId{id});
    if (view != nullptr && view->place.space == Place::Space::Buffer && graph.producer(ValueId{id}))
      schedule.activations.emplace_back(activation_name(graph.value(ValueId{id}).name, id), *view);
  }
  link_jobs(graph, schedule);
  return schedule;
}

}  // namespace pumice::cuda
