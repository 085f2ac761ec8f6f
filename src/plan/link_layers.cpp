#include "plan/link_layers.h"

#include <map>
#include <set>

namespace pumice {
namespace {

/// It bounds the work for each input, whatever the graph.
constexpr std::size_t kMostValuesBehindAView = 256;

class LayerLinker {
 public:
  explicit LayerLinker(const Graph& graph) : graph_(graph) {
    for (int id = 0; id < graph.value_count(); ++id) {
      const Value& value = graph.value(static_cast<ValueId>(id));
      values_[value.name.empty() ? "%" + std::to_string(id) : value.name] = static_cast<ValueId>(id);
    }
  }

  /// Layers come in order, and stay where they are.
  void link(Layer& layer) {
    std::vector<LayerTensor> inputs;
    for (const LayerTensor& input : layer.inputs) {
      const std::vector<LayerTensor> behind = tensors_behind(input.name);
      if (behind.empty()) inputs.push_back(input);
      inputs.insert(inputs.end(), behind.begin(), behind.end());
    }
    layer.inputs = std::move(inputs);
    for (const LayerTensor& output : layer.outputs) written_.insert(output.name);
    if (layer.outputs.empty()) return;
    for (const std::string& node : layer.nodes) layer_of_node_[node] = &layer;
  }

 private:
  std::vector<LayerTensor> tensors_behind(const std::string& name) const {
    if (written_.contains(name) || !values_.contains(name)) return {};
    std::vector<LayerTensor> found;
    std::vector<ValueId> queue{values_.at(name)};
    for (std::size_t i = 0; i < std::min(queue.size(), kMostValuesBehindAView); ++i) {
      const std::optional<NodeId> producer = graph_.producer(queue[i]);
      if (!producer) continue;
      const Node& node = graph_.node(*producer);
      if (const Layer* layer = layer_of(node)) {
        found.push_back(layer->outputs.front());
      } else {
        queue.insert(queue.end(), node.inputs.begin(), node.inputs.end());
      }
    }
    return found;
  }

  const Layer* layer_of(const Node& node) const {
    if (node.origin.sources.empty()) return nullptr;
    const auto entry = layer_of_node_.find(node.origin.sources.front().name);
    return entry == layer_of_node_.end() ? nullptr : entry->second;
  }

  const Graph& graph_;
  std::map<std::string, ValueId> values_;
  std::set<std::string> written_;
  std::map<std::string, const Layer*> layer_of_node_;
};

}  // namespace

void link_layers(const Graph& graph, std::vector<Layer>& layers) {
  LayerLinker linker(graph);
  for (Layer& layer : layers) linker.link(layer);
}

}  // namespace pumice
