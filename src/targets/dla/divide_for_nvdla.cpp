// Dividing a model for an open NVDLA, where a layer is supported if the compiler can write it.
#include "base/record_fields.h"
#include "passes/passes.h"
#include "passes/sparsity.h"
#include "targets/dla/division.h"
#include "targets/dla/runtime/stored.h"
#include "targets/nvdla/compiler/compiler.h"

namespace pumice::dla {
namespace {

Roofline nvdla_roofline(const nvdla::Hardware& hardware) {
  const double int8 =
      2e-3 * hardware.clock_ghz * static_cast<double>(hardware.atomic_channels * hardware.atomic_kernels);
  Roofline roofline{std::string(hardware.name), hardware.dram_gb_per_s, 0, {{"int8", int8}}};
  if (hardware.has_16_bit) roofline.tera_operations["fp16"] = int8 / 2;
  return roofline;
}

Record one_step_program(const Graph& graph, const Cut& cut, nvdla::Executable executable, int threads) {
  StoredSteps program{.input_count = static_cast<int>(cut.inputs.size()), .threads = threads};
  Step& step = program.steps.emplace_back(Step{.executable = std::move(executable)});
  int slot = 0;
  for (const ValueId input : cut.inputs)
    step.inputs.push_back({slot++, graph.value(input).name, graph.type(input)});
  for (const ValueId output : cut.outputs) {
    program.results.push_back(slot);
    step.outputs.push_back({slot++, graph.value(output).name, graph.type(output)});
  }
  return to_record(program);
}

Segment nvdla_segment(const Graph& graph, const Cut& cut, nvdla::CompiledPiece compiled, const Job& job) {
  return {.device = Device::Dla,
          .target = job.profile.target,
          .program = one_step_program(graph, cut, std::move(compiled.executable), job.options.threads),
          .layers = std::move(compiled.layers),
          .decisions = std::move(compiled.decisions),
          .arena_bytes = compiled.arena_bytes,
          .live_bytes = compiled.live_bytes,
          .roofline = nvdla_roofline(*nvdla::find_hardware(job.profile.target))};
}

}  // namespace

Division divide_for_nvdla(Graph& graph, const Job& job) {
  const BuildOptions& options = job.options;
  simplify(graph);
  if (options.sparsity == Sparsity::Force) force_two_of_four(graph, options.notice);
  // A tensor has one name in all the segments that it passes between.
  name_values(graph, "dla");
  const nvdla::Compiler compiler(graph, *nvdla::find_hardware(job.profile.target), options,
                                 [&](const Node& node) {
                                   const Device asked = asked_device(node, options);
                                   return asked == Device::Auto || asked == Device::Dla;
                                 });

  Division division;
  for (const NodeId id : graph.order()) {
    Unit& unit = division.units.emplace_back(Unit{{id}});
    if (const Decision& verdict = compiler.can_compile(id); !verdict.applied) unit.causes.push_back(verdict);
  }
  apply_shared_rules(graph, division.units, options);
  std::vector<UnitSet> subgraphs = find_subgraphs(graph, division.units, true);
  drop_idle_subgraphs(division.units, subgraphs, [&](NodeId id) { return compiler.only_relabels(id); });

  division.parts = arrange(graph, division.units, subgraphs, job);
  for (Part& part : division.parts) {
    const Cut& cut = part.cut;
    if (part.on_dla()) {
      part.segment = nvdla_segment(graph, cut, compiler.compile({cut.nodes, cut.inputs, cut.outputs}), job);
    } else {
      part.segment = compile_for_host(fallback_graph(graph, division.units, part), job);
      complete_causes(graph, division.units, part);
    }
  }
  return division;
}

}  // namespace pumice::dla
