// What the model says of the nodes that a layer names.
#pragma once

#include <string>
#include <unordered_map>

#include "base/numbers.h"
#include "pumice/engine.h"

namespace pumice::report {

struct NodeFacts {
  std::string op_type;
  /// A Conv's, if they are an initializer.
  Ints weights;
  std::int64_t groups = 1;
};

class ModelNodes {
 public:
  ModelNodes() = default;
  /// It knows no node of a stripped engine, and none within a function or a subgraph.
  explicit ModelNodes(const Engine& engine);

  /// Those of the layer's nodes that it knows, in order.
  std::vector<const NodeFacts*> of(const Layer& layer) const;
  /// layer_label(), which for a long name starts with the first node that has weights.
  std::string label(const Layer& layer) const;

 private:
  std::unordered_map<std::string, NodeFacts> by_name_;
};

}  // namespace pumice::report
