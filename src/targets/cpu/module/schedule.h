// Which nodes of a graph run, and where each value lies. It holds for all values of the symbols.
#pragma once

#include "ir/graph.h"
#include "runtime/memory_plan.h"

namespace pumice::cpu {

struct Place {
  int buffer = -1;
  /// In elements, as the strides are.
  Dim offset;
  Shape strides;
};

struct Buffer {
  /// The input or the constant that it is, or else the value that it was made for.
  ValueId value{};
  /// Which of the arena's buffers it is. -1 for an input or a constant, and for one that has joined another.
  int arena_index = -1;
};

struct Schedule {
  /// `symbols` are the outermost graph's.
  Schedule(const Graph& graph, std::span<const Symbol> symbols, bool guarded);

  std::vector<NodeId> steps;
  /// The nodes that cost nothing: views, and concats whose inputs are written in place.
  std::vector<NodeId> views;
  /// For each value. The graph's outputs are dense and row-major.
  std::vector<Place> places;
  std::vector<Buffer> buffers;
  /// For the arena's buffers, at the largest shapes.
  std::vector<BufferLife> lives;
  MemoryPlan memory;

  const Place& place(ValueId value) const { return places[static_cast<int>(value)]; }
};

Ints optimum_values(std::span<const Symbol> symbols);

}  // namespace pumice::cpu
