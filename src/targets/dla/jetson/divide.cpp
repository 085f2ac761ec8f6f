// Predicting how TensorRT would divide a model on a Jetson, and keeping the best of its subgraphs.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"
#include "engine/stored_fields.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"
#include "passes/sparsity.h"
#include "targets/dla/jetson/limits.h"
#include "targets/dla/jetson/onnx_units.h"
#include "targets/dla/jetson/subgraph.h"

namespace pumice::dla {
namespace {

const Rule kSubgraphsRule(
    "dla-subgraphs",
    "A core of a Jetson's DLA holds 8 subgraphs in JetPack 4.4.1, and 16 later. Those that "
    "take the most time off the GPU stay, counting the copies at their borders.");
const Rule kMemoryPoolRule("dla-memory-pool",
                           "A subgraph's weights must fit the pool dlaGlobalDRAM, and the tensors inside it "
                           "dlaLocalDRAM. Otherwise all of it falls back.");
const Rule kBorderRule("dla-border",
                       "The GPU copies each tensor that enters or leaves a Jetson's DLA into another format. "
                       "Without GPU fallback the model's own inputs and outputs are taken to need no copy.");
const Rule kMeasuredRangeRule(
    "dla-measured-range",
    "Given --data in FP16, a layer whose tensors FP16 cannot hold leaves a Jetson's DLA.");
const Rule kTypedReleaseRule(
    "dla-calibration", "From JetPack 7.2.2 TensorRT takes scales only from Q/DQ nodes, and reads no cache.");

struct Candidate {
  UnitSet units;
  Cut cut;
  JetsonSubgraph subgraph;
  Segment segment;
  /// What the GPU spends on the copies at its border.
  double copies_ms = 0;
};

/// Each copy's time goes to the layer that first reads the tensor, or that writes it.
void add_border_copies(const Graph& graph, const Job& job, Candidate& candidate) {
  const Graph& own = candidate.subgraph.graph;
  const Roofline gpu = gpu_roofline(job.profile);
  std::map<ValueId, Layer*> first_layer;
  for (std::size_t i = 0; i < candidate.subgraph.layers.size(); ++i) {
    const Node& node = own.node(candidate.subgraph.layers[i].node);
    for (const auto* values : {&node.inputs, &node.outputs})
      for (const ValueId value : *values) first_layer.emplace(value, &candidate.segment.layers[i]);
  }
  const auto add_copy = [&](ValueId outer, ValueId inner, bool is_of_model, std::string_view way) {
    if (!first_layer.contains(inner) || (is_of_model && !job.options.dla.gpu_fallback)) return;
    const double stored = candidate.subgraph.stored_bytes(inner);
    const double bytes = stored + (is_of_model ? optimum_bytes(graph, outer) : stored);
    Decision copy = kBorderRule.declined(
        fmt::format("the GPU copies {} {} the DLA's format, which moves {}", value_text(graph, outer), way,
                    bytes_text(bytes)),
        is_of_model ? "on the Jetson, give the model's inputs and outputs a format of the DLA's"
                    : "keep the layers beside it on the DLA; `pumice dla-prepare` may do so");
    copy.cost_ms = gpu.launch_us / 1000 + bytes / gpu.memory_gb_per_s / 1e6;
    candidate.copies_ms += copy.cost_ms;
    first_layer[inner]->time_ms += copy.cost_ms;
    first_layer[inner]->decisions.push_back(std::move(copy));
  };
  const Cut& cut = candidate.cut;
  for (std::size_t i = 0; i < cut.inputs.size(); ++i)
    add_copy(cut.inputs[i], own.inputs()[i], !graph.producer(cut.inputs[i]), "into");
  for (std::size_t i = 0; i < cut.outputs.size(); ++i)
    add_copy(cut.outputs[i], own.outputs()[i].value, graph.is_output(cut.outputs[i]), "out of");
}

std::optional<Decision> why_not_in_pools(const Candidate& candidate, const Profile& profile) {
  const auto too_large = [](std::string_view what, double bytes, std::string_view pool, std::int64_t size) {
    return kMemoryPoolRule.declined(
        fmt::format("the {} of its subgraph take {:.0f} bytes, and the pool {} has {}", what, bytes, pool,
                    size),
        fmt::format("enlarge the pool, with --memPoolSize={}:MIB", pool));
  };
  const double weights = weight_bytes(candidate.subgraph, profile);
  if (weights > static_cast<double>(profile.global_dram_bytes))
    return too_large("weights", weights, "dlaGlobalDRAM", profile.global_dram_bytes);
  if (candidate.segment.live_bytes > profile.local_dram_bytes)
    return too_large("inner tensors", static_cast<double>(candidate.segment.live_bytes), "dlaLocalDRAM",
                     profile.local_dram_bytes);
  return std::nullopt;
}

/// Without samples it is only a doubt, and the layer stays with a warning.
void refuse_measured_ranges(const Graph& graph, std::span<Unit> units, const WideTensors& wide,
                            const Job& job) {
  if (job.options.ranges.empty() || job.options.precision != Precision::Fp16) return;
  for (Unit& unit : units) {
    for (const NodeId id : unit.nodes) {
      std::vector<ValueId> values = graph.node(id).outputs;
      values.insert(values.end(), graph.node(id).inputs.begin(), graph.node(id).inputs.end());
      for (const ValueId value : values)
        if (const auto found = wide.find(graph.value(value).name); found != wide.end() && unit.causes.empty())
          unit.causes.push_back(kMeasuredRangeRule.declined(
              fmt::format("the DLA has nothing wider than FP16, and {} {}", value_text(graph, value),
                          found->second),
              "TensorRT would leave it on the DLA, so give it to the GPU there, with --layerDeviceTypes"));
    }
  }
}

std::vector<Candidate> find_candidates(const Graph& graph, std::span<Unit> units, const WideTensors& wide,
                                       const Job& job) {
  std::vector<UnitSet> subgraphs = find_subgraphs(graph, units, false);
  drop_idle_subgraphs(units, subgraphs, [&](NodeId id) { return is_conversion(graph, graph.node(id)); });
  std::vector<Candidate> candidates;
  for (UnitSet& chosen : subgraphs) {
    Cut cut = cut_of(graph, units, chosen);
    JetsonSubgraph subgraph =
        lower_subgraph(extract(graph, cut), fmt::format("dla{}", candidates.size()), job.options);
    Candidate candidate{std::move(chosen), std::move(cut), std::move(subgraph)};
    candidate.segment = describe_subgraph(candidate.subgraph, wide, job);
    add_border_copies(graph, job, candidate);
    if (const std::optional<Decision> cause = why_not_in_pools(candidate, job.profile)) {
      fall_back(units, candidate.units, *cause);
    } else {
      candidates.push_back(std::move(candidate));
    }
  }
  return candidates;
}

/// What the GPU would spend on the subgraph's layers, with its tensors held as the DLA holds them.
double gpu_work_ms(const Candidate& candidate, const Job& job) {
  Graph graph = candidate.subgraph.graph;
  std::vector<ValueId> border = graph.inputs();
  for (const Output& output : graph.outputs()) border.push_back(output.value);
  for (const ValueId value : border)
    if (!graph.constant(value) && graph.type(value).element == DataType::Float32)
      set_storage(graph, value, candidate.subgraph.storage_of(value));
  double ms = 0;
  for (const Layer& layer : describe_on_gpu(std::move(graph), "", job).layers)
    if (!layer.nodes.empty()) ms += layer.time_ms;
  return ms;
}

/// A subgraph pays for all the copies at its border whichever others stay, so the best ones are simply those
/// that save most. One that --layer-device asks for comes first.
void keep_best(std::vector<Candidate>& candidates, std::span<Unit> units, const Job& job) {
  const auto limit = static_cast<std::size_t>(job.profile.jetpack->subgraphs);
  if (candidates.size() <= limit) return;
  std::vector<std::pair<bool, double>> merits;
  for (const Candidate& candidate : candidates) {
    const bool is_asked = std::any_of(candidate.units.begin(), candidate.units.end(),
                                      [&](int unit) { return units[unit].wants_dla; });
    merits.emplace_back(is_asked, gpu_work_ms(candidate, job) - candidate.copies_ms);
  }
  std::vector<std::size_t> ranking(candidates.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::stable_sort(ranking.begin(), ranking.end(),
                   [&](std::size_t a, std::size_t b) { return merits[a] > merits[b]; });
  for (std::size_t rank = limit; rank < ranking.size(); ++rank) {
    const Candidate& dropped = candidates[ranking[rank]];
    fall_back(
        units, dropped.units,
        kSubgraphsRule.declined(
            fmt::format(
                "the DLA supports it, but a core holds {} subgraphs in JetPack {}, and its own ranks {} of "
                "{}: it takes {:.3g} us off the GPU, and its border adds {:.3g} us of copies (estimated)",
                limit, job.profile.jetpack->name, rank + 1, ranking.size(),
                1000 * (merits[ranking[rank]].second + dropped.copies_ms), 1000 * dropped.copies_ms),
            "join the subgraphs, by mending what falls back between them; `pumice dla-prepare` may do so"));
  }
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return !units[candidate.units[0]].causes.empty(); });
}

/// It is described as the Jetson's GPU would run it, and holds the segment that runs it on this machine.
Segment fallback_segment(Graph graph, const std::string& prefix, const Job& job) {
  simplify(graph);
  Segment segment = describe_on_gpu(graph, prefix, job);
  if (job.options.plan_only) return segment;
  const Segment host = compile_for_host(graph, job);
  segment.arena_bytes = host.arena_bytes;
  segment.live_bytes = host.live_bytes;
  segment.program = to_record(host);
  return segment;
}

}  // namespace

Division divide_for_jetson(Graph& graph, const Job& job) {
  // Of the passes, TensorRT has done only this one by the time it chooses devices.
  fold_constants(graph);
  remove_dead_code(graph);
  if (job.options.sparsity == Sparsity::Force) force_two_of_four(graph, job.options.notice);
  if (job.profile.jetpack->release >= Release::Trt11 && !job.options.calib.empty())
    graph.decisions.push_back(
        kTypedReleaseRule.declined("the calibration is used here, but TensorRT 11 reads none",
                                   "for the Jetson, write the scales into the model with `pumice quantize`"));

  Division division{onnx_units(graph)};
  apply_jetson_limits(graph, division.units, job);
  apply_shared_rules(graph, division.units, job.options);
  const WideTensors wide = wide_tensors(graph, job);
  refuse_measured_ranges(graph, division.units, wide, job);
  std::vector<Candidate> candidates = find_candidates(graph, division.units, wide, job);
  keep_best(candidates, division.units, job);

  std::vector<UnitSet> kept;
  for (const Candidate& candidate : candidates) kept.push_back(candidate.units);
  division.parts = arrange(graph, division.units, kept, job);
  for (std::size_t index = 0; index < division.parts.size(); ++index) {
    Part& part = division.parts[index];
    if (part.on_dla()) {
      Candidate candidate = std::move(candidates[part.stage.subgraph]);
      part.segment = std::move(candidate.segment);
      if (!job.options.plan_only)
        division.reference_layers += add_simulation(candidate.subgraph, job, part.segment);
    } else {
      part.segment =
          fallback_segment(fallback_graph(graph, division.units, part), fmt::format("gpu{}", index), job);
      complete_causes(graph, division.units, part);
    }
  }
  return division;
}

}  // namespace pumice::dla
