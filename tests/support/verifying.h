#pragma once

#include <gtest/gtest.h>

#include "ir/graph.h"
#include "pumice/verify.h"

namespace pumice::test {

/// Each node's result takes the node's name, as verify() knows tensors by their names.
inline Graph with_named_values(Graph graph) {
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      graph.value(node.outputs[i]).name = node.origin.name() + std::string(i, '\'');
  }
  return graph;
}

inline testing::AssertionResult passes(const Verification& verification) {
  return verification.passed() ? testing::AssertionSuccess()
                               : testing::AssertionFailure() << verification.fault->why;
}

}  // namespace pumice::test
