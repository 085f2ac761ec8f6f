#include "dla_prepare/channelwise.h"

#include <algorithm>

namespace pumice::prepare {

bool treats_channels_alike(const Preparation& p, const EditNode& node) {
  if (node.outputs.size() != 1 ||
      !(is_plain_activation(node) ||
        is_one_of(node, {"Add", "Sub", "Mul", "Div", "Max", "Min", "MaxPool", "AveragePool"})))
    return false;
  return std::all_of(node.inputs.begin(), node.inputs.end(), [&](const std::string& input) {
    const std::optional<Tensor> constant = p.constant(input);
    return !constant || (constant->count() == 1 && constant->rank() <= 4);
  });
}

std::vector<std::string> varying_inputs(const Preparation& p, const EditNode& node) {
  std::vector<std::string> inputs = node.inputs;
  std::erase_if(inputs, [&](const std::string& input) { return input.empty() || p.constant(input); });
  return inputs;
}

std::optional<Run> run_from(const Preparation& p, const std::string& start) {
  constexpr std::size_t kLongestRun = 12;
  Run run{.end = start};
  std::set<std::string> inside{start};
  std::set<const EditNode*> waiting;
  const auto is_ready = [&](const EditNode* node) {
    const std::vector<std::string> inputs = varying_inputs(p, *node);
    return std::all_of(inputs.begin(), inputs.end(),
                       [&](const std::string& input) { return inside.contains(input); });
  };
  while (run.nodes.size() < kLongestRun && !p.model.is_pinned(run.end)) {
    for (const EditNode* reader : p.model.users(run.end)) waiting.insert(reader);
    const EditNode* next = nullptr;
    for (const EditNode* node : waiting)
      if (is_ready(node) && (next == nullptr || node->id < next->id)) next = node;
    if (next == nullptr || !treats_channels_alike(p, *next)) break;
    waiting.erase(next);
    run.nodes.push_back(next);
    inside.insert(run.end = next->output());
    if (waiting.empty()) return run;
  }
  return std::nullopt;
}

}  // namespace pumice::prepare
