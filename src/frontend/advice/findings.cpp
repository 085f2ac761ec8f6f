// What costs an engine the most, with what its user can change first.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "frontend/advice/advice.h"
#include "ir/decisions.h"
#include "report/dla.h"
#include "targets/dla/profiles/decisions.h"

namespace pumice::advice {
namespace {

using report::Bound;
using report::LayerLimits;

const Rule kSmallLayersRule(
    "small-layers",
    "A GPU kernel takes a fixed time to start and drain. A layer with less work than that is "
    "bound by its launch, and narrowing it gains little.");

double floor_ms(const Layer& layer, const Roofline& roofline) {
  const LayerLimits limits = report::limits_of(layer, roofline);
  return std::max(limits.compute_ms, limits.memory_ms) + limits.launch_ms;
}

std::optional<Decision> small_layer_decision(const Layer& layer, const Roofline& roofline, bool has_batch) {
  if (report::bound_of(layer, roofline) != Bound::Launch) return std::nullopt;
  Decision decision = kSmallLayersRule.declined(
      fmt::format("any kernel takes {:g} us to launch on {}, which is more than this one's work needs, so "
                  "pruning, sparsity and INT8 gain little",
                  roofline.launch_us, roofline.device),
      has_batch ? "double the batch, which shares that time among more samples" : "");
  if (!has_batch) decision.why += "; only a batch of several samples would share that time";
  decision.cost_ms = std::min(layer.time_ms, roofline.launch_us / 1000);
  return decision;
}

/// Adds the decisions that follow from the layer's time, and turns costs in bytes into time.
void review_layer(Layer& layer, const Explanation& explanation, bool feeds_weights) {
  const Roofline& roofline = roofline_of(explanation, layer);
  for (Decision& decision : layer.decisions) {
    if (!decision.applied && decision.rule == "gpu-tensor-cores")
      decision.cost_ms = std::max(0.0, layer.time_ms - floor_ms(layer, roofline));
    // The layer would not be there at all.
    if (!decision.applied && decision.rule == "dla-epilogue") decision.cost_ms = layer.time_ms;
    if (decision.applied || decision.cost_ms > 0 || decision.extra_bytes == 0) continue;
    // A node that could not join the layer before it has joined one with weights after all.
    if (decision.rule == "fuse-epilogue" && layer.sparsity) continue;
    decision.cost_ms = roofline.memory_gb_per_s > 0 ? decision.extra_bytes / roofline.memory_gb_per_s / 1e6
                                                    : layer.time_ms * decision.extra_bytes /
                                                          std::max(layer.bytes, decision.extra_bytes);
    decision.cost_ms = std::min(decision.cost_ms, layer.time_ms);
  }
  // The rest is about Pumice's own kernels.
  if (explanation.engine.device() == Device::Dla) return;
  const auto add = [&](const std::optional<Decision>& decision) {
    if (decision) layer.decisions.push_back(*decision);
  };
  add(odd_widths_decision(layer, explanation, feeds_weights));
  // Whoever runs one sample at a time most often has only one, as a camera does.
  const bool has_batch = std::ranges::any_of(explanation.engine.inputs(), [](const TensorInfo& input) {
    return input.shape.size() > 1 && input.max_shape[0] > 1;
  });
  add(small_layer_decision(layer, roofline, has_batch));
}

bool is_actionable(const Decision& decision) {
  return !decision.applied && (decision.cost_ms > 0 || !decision.fix.empty());
}

std::vector<Finding> gather_findings(const std::vector<Layer>& layers,
                                     const std::vector<Decision>& of_model) {
  std::map<std::string, std::vector<std::pair<std::size_t, const Decision*>>> by_rule;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const Decision& decision : layers[i].decisions) {
      if (is_actionable(decision)) by_rule[decision.rule].emplace_back(i, &decision);
    }
  }
  std::vector<Finding> findings;
  for (auto& [rule, cases] : by_rule) {
    std::stable_sort(cases.begin(), cases.end(), [&](const auto& a, const auto& b) {
      return std::pair(a.second->cost_ms, layers[a.first].time_ms) >
             std::pair(b.second->cost_ms, layers[b.first].time_ms);
    });
    Finding finding{*cases.front().second};
    finding.decision.cost_ms = 0;
    std::vector<bool> is_listed(layers.size());
    for (const auto& [index, decision] : cases) {
      finding.decision.cost_ms += decision->cost_ms;
      if (!is_listed[index]) finding.layers.push_back(index);
      is_listed[index] = true;
    }
    findings.push_back(std::move(finding));
  }
  for (const Decision& decision : of_model) {
    if (is_actionable(decision)) findings.push_back({decision});
  }
  return findings;
}

/// Whoever pruned a model first wants to know why that is not used, however little it would gain.
bool is_about_unused_pruning(const Finding& finding) {
  const std::string& rule = finding.decision.rule;
  return (rule.starts_with("sparse-") || rule == "cpu-sparse") && !finding.layers.empty();
}

/// What the user can change comes first. A finding whose cost is not known is taken to cost a part of its
/// layers' time.
std::pair<bool, double> finding_rank(const Finding& finding, const std::vector<Layer>& layers) {
  if (is_about_machine(finding)) return {false, 0};
  const bool has_fix = !finding.decision.fix.empty();
  // Whoever asked for INT8 first wants to know why nothing runs in it.
  if (finding.decision.rule == "calibration") return {has_fix, total_ms(layers)};
  double ms = 0;
  for (const std::size_t index : finding.layers) ms += layers[index].time_ms;
  if (is_about_unused_pruning(finding)) return {has_fix, ms};
  return {has_fix && !finding.gains_nothing,
          finding.decision.cost_ms > 0 ? finding.decision.cost_ms : ms / 4};
}

/// A decoding that stays on the GPU is as it should be.
void drop_placement_advice(std::vector<Finding>& findings, const std::vector<Layer>& layers) {
  std::erase_if(findings, [&](const Finding& finding) {
    if (finding.layers.empty()) return dla::is_fallback_cause(finding.decision);
    return std::ranges::none_of(finding.layers,
                                [&](std::size_t i) { return layers[i].device == Device::Dla; });
  });
  for (Finding& finding : findings)
    if (finding.decision.fix.find("dla-prepare") != std::string::npos &&
        finding.decision.rule == "dla-border")
      finding.decision.fix.clear();
}

/// For each layer, whether a later one with weights depends on it. If none does, its width is the model's
/// number of classes or the like, and not the user's to choose.
std::vector<bool> find_feeders_of_weights(const std::vector<Layer>& layers) {
  std::vector<bool> feeds(layers.size());
  std::set<std::string_view> needed;
  for (std::size_t i = layers.size(); i-- > 0;) {
    feeds[i] = std::ranges::any_of(layers[i].outputs,
                                   [&](const LayerTensor& output) { return needed.contains(output.name); });
    // A single filter is more likely a detector's bins than learnt.
    if (feeds[i] || layers[i].output_channels > 1)
      for (const LayerTensor& input : layers[i].inputs) needed.insert(input.name);
  }
  return feeds;
}

}  // namespace

void add_findings(Explanation& explanation) {
  const Engine& engine = explanation.engine;
  const Replanner replanner(explanation);
  const std::vector<bool> feeds_weights = find_feeders_of_weights(explanation.layers);
  note_dead_filters(explanation, replanner);
  for (std::size_t i = 0; i < feeds_weights.size(); ++i)
    review_layer(explanation.layers[i], explanation, feeds_weights[i]);
  predict_sparse_gains(explanation, replanner);

  std::vector<Finding>& findings = explanation.findings;
  findings = gather_findings(explanation.layers, engine.decisions());
  if (std::optional<Finding> finding = precision_finding(explanation, replanner))
    findings.push_back(std::move(*finding));
  if (report::has_only_decoding_off_dla(engine)) drop_placement_advice(findings, explanation.layers);
  const double negligible_ms = kNegligibleShare * total_ms(explanation.layers);
  std::erase_if(findings, [&](const Finding& finding) {
    return finding.decision.cost_ms > 0 && finding.decision.cost_ms < negligible_ms &&
           !is_about_unused_pruning(finding);
  });
  for (Finding& finding : findings) price_advice(finding, explanation, replanner);
  std::stable_sort(findings.begin(), findings.end(), [&](const Finding& a, const Finding& b) {
    return finding_rank(a, explanation.layers) > finding_rank(b, explanation.layers);
  });
}

}  // namespace pumice::advice
