// Copies a graph node by node, for a caller that changes shapes or puts nodes in between.
#pragma once

#include "ir/graph.h"

namespace pumice {

class GraphCopy {
 public:
  /// `original` must outlive it.
  explicit GraphCopy(const Graph& original) : original_(original), copies_(original.value_count()) {
    graph.symbols = original.symbols;
  }

  Graph graph;

  ValueId add_input(ValueId input, Shape shape) {
    const Value& value = original_.value(input);
    const ValueId copy = graph.add_input(value.name, value.type);
    graph.value(copy).type.shape = std::move(shape);
    copies_[static_cast<int>(input)] = copy;
    return copy;
  }

  /// Makes `copy` stand for `value`, with its name and its storage.
  void define(ValueId value, ValueId copy) {
    const Shape shape = graph.type(copy).shape;
    graph.value(copy) = original_.value(value);
    graph.value(copy).type.shape = shape;
    copies_[static_cast<int>(value)] = copy;
  }

  bool has(ValueId value) const { return original_.constant(value) || copies_[static_cast<int>(value)]; }

  /// A constant is copied when it is first asked for.
  ValueId of(ValueId value) {
    if (!copies_[static_cast<int>(value)]) define(value, graph.add_constant(*original_.constant(value)));
    return copies_[static_cast<int>(value)].value();
  }

  std::vector<ValueId> of(const std::vector<ValueId>& values) {
    std::vector<ValueId> copies;
    for (const ValueId value : values) copies.push_back(of(value));
    return copies;
  }

 private:
  const Graph& original_;
  std::vector<std::optional<ValueId>> copies_;
};

}  // namespace pumice
