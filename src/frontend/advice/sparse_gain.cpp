#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "frontend/advice/advice.h"
#include "report/table.h"

namespace pumice::advice {
namespace {

/// The engine's model as the cost model would plan it.
class PlannedAgain {
 public:
  PlannedAgain(const Replanner& replanner, Sparsity sparsity) {
    BuildOptions options = replanner.options();
    options.sparsity = sparsity;
    layers_ = replanner.layers(options);
    for (std::size_t i = 0; i < layers_.size(); ++i)
      if (layers_[i].sparsity)
        for (const std::string& node : layers_[i].nodes) layer_of_node_.emplace(node, i);
  }

  bool has_failed() const { return layers_.empty(); }

  /// The time of the layers with weights that hold `layer`'s nodes, and whether any of them is sparse.
  std::pair<double, bool> counterpart_of(const Layer& layer) const {
    std::set<std::size_t> found;
    for (const std::string& node : layer.nodes)
      if (layer_of_node_.contains(node)) found.insert(layer_of_node_.at(node));
    std::pair<double, bool> total{0, false};
    for (const std::size_t index : found)
      total = {total.first + layers_[index].time_ms, total.second || layers_[index].sparsity->used};
    return total;
  }

 private:
  std::vector<Layer> layers_;
  std::map<std::string, std::size_t> layer_of_node_;
};

Decision* pattern_advice(Layer& layer) {
  const auto advice = std::ranges::find_if(layer.decisions, [](const Decision& decision) {
    return decision.rule == "sparse-pattern" && !decision.applied && !decision.fix.empty();
  });
  return advice != layer.decisions.end() && layer.sparsity ? &*advice : nullptr;
}

}  // namespace

void predict_sparse_gains(Explanation& explanation, const Replanner& replanner) {
  const Engine& engine = explanation.engine;
  if (engine.device() == Device::Dla) return;
  std::optional<PlannedAgain> dense, pruned;
  for (Layer& layer : explanation.layers) {
    Decision* advice = pattern_advice(layer);
    if (advice == nullptr) continue;
    if (!layer.sparsity->permitted) {
      advice->fix += ". To run sparse, it also needs FP16 or INT8 on a GPU of sm_80 or later";
      continue;
    }
    if (!pruned) {
      dense.emplace(replanner, Sparsity::Auto);
      pruned.emplace(replanner, Sparsity::Force);
    }
    if (pruned->has_failed()) continue;
    // Measured times are scaled by the ratio of two estimates.
    const double before = dense->counterpart_of(layer).first;
    const auto [after, is_sparse] = pruned->counterpart_of(layer);
    if (!is_sparse || after >= before) {
      advice->fix += ". That would gain no time at this size (estimated)";
      continue;
    }
    advice->cost_ms = layer.time_ms * (1 - after / before);
    if (engine.build_options().sparsity == Sparsity::Off) advice->fix += ". Leave sparsity on, too";
    advice->fix +=
        fmt::format(". It would then run sparse, in {} rather than {} (estimated)",
                    report::time_text(layer.time_ms - advice->cost_ms), report::time_text(layer.time_ms));
  }
}

}  // namespace pumice::advice
