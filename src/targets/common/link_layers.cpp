#include "targets/common/link_layers.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/activation.h"
#include "targets/common/describe_layer.h"

namespace pumice {
namespace {

/// It bounds the work for each input, whatever the graph.
constexpr std::size_t kMostValuesBehindAView = 256;

std::string name_for(const std::string& tensor, const std::string& node) { return tensor + " for " + node; }

class LayerLinker {
 public:
  explicit LayerLinker(const Graph& graph) : graph_(graph) {
    for (int id = 0; id < graph.value_count(); ++id)
      if (graph.producer(ValueId{id})) values_[name_of(ValueId{id})] = ValueId{id};
  }

  /// Layers come in order, and stay where they are.
  void link(Layer& layer) {
    std::vector<LayerTensor> inputs;
    for (const LayerTensor& input : layer.inputs)
      for (LayerTensor& source : sources_of(input, layer))
        if (inputs.size() > kMostValuesBehindAView ||
            std::ranges::count(inputs, source.name, &LayerTensor::name) == 0)
          inputs.push_back(std::move(source));
    layer.inputs = std::move(inputs);
    for (const LayerTensor& output : layer.outputs) written_.emplace(output.name, &output);
    if (layer.outputs.empty() || layer.operation == "Copy") return;
    for (const std::string& node : layer.nodes) layer_of_node_[node] = &layer;
  }

 private:
  std::string name_of(ValueId value) const {
    return activation_name(graph_.value(value).name, static_cast<int>(value));
  }

  const LayerTensor* written(const std::string& name) const {
    const auto entry = written_.find(name);
    return entry != written_.end() ? entry->second : nullptr;
  }

  std::vector<LayerTensor> sources_of(const LayerTensor& input, const Layer& reader) const {
    for (const std::string& node : reader.nodes)
      if (const LayerTensor* copy = written(name_for(input.name, node));
          copy != nullptr && reader.operation != "Copy")
        return {*copy};
    if (written(input.name) != nullptr || !values_.contains(input.name)) return {input};
    std::vector<LayerTensor> found;
    std::vector<ValueId> queue{values_.at(input.name)};
    for (std::size_t i = 0; i < std::min(queue.size(), kMostValuesBehindAView); ++i) {
      const std::optional<NodeId> producer = graph_.producer(queue[i]);
      if (const LayerTensor* tensor = written(name_of(queue[i]))) {
        found.push_back(*tensor);
      } else if (!producer) {
        if (!graph_.constant(queue[i])) found.push_back(layer_tensor(graph_, queue[i]));
      } else if (const Layer* layer = layer_of(graph_.node(*producer))) {
        found.push_back(layer->outputs.front());
      } else {
        const Node& view = graph_.node(*producer);
        for (const ValueId part : view.inputs) {
          const LayerTensor* copy = written(copy_name(name_of(part), view.origin));
          copy != nullptr ? found.push_back(*copy) : queue.push_back(part);
        }
      }
    }
    return found.empty() ? std::vector{input} : found;
  }

  /// For a value whose own name a target has not kept.
  const Layer* layer_of(const Node& node) const {
    if (node.origin.sources.empty()) return nullptr;
    const auto entry = layer_of_node_.find(node.origin.sources.front().name);
    return entry == layer_of_node_.end() ? nullptr : entry->second;
  }

  const Graph& graph_;
  std::unordered_map<std::string, ValueId> values_;
  std::unordered_map<std::string, const LayerTensor*> written_;
  std::unordered_map<std::string, const Layer*> layer_of_node_;
};

}  // namespace

std::string copy_name(const std::string& tensor, const Origin& reader) {
  return name_for(tensor, reader.sources.empty() ? "a conversion" : reader.sources.front().name);
}

void link_layers(const Graph& graph, std::vector<Layer>& layers) {
  LayerLinker linker(graph);
  for (Layer& layer : layers) linker.link(layer);
}

}  // namespace pumice
