// What every test of a rewrite checks: the structure, the numbers, and the decision.
#pragma once

#include <functional>
#include <string>

#include "support/graph_builder.h"
#include "support/tensors.h"

namespace pumice::test {

/// The graph after `pass`. The test fails unless it is valid and the reference gives the same outputs for it.
Graph rewritten(const Graph& graph, const std::function<void(Graph&)>& pass,
                Tolerance tolerance = {2e-6, 2e-5});
/// rewritten() by simplify().
Graph simplified(const Graph& graph, Tolerance tolerance = {2e-6, 2e-5});

/// What a target does that can run any epilogue, and keeps nothing whole.
void lower_and_fuse(Graph& graph);

/// The primitives in order: "Conv Pointwise Pool".
std::string outline(const Graph& graph);
const Node& node_at(const Graph& graph, int position);

/// The reasons of the graph's and its nodes' decisions under `rule`, one to a line.
std::string reasons(const Graph& graph, std::string_view rule, bool applied);

testing::AssertionResult contains(const std::string& text, std::string_view part);
/// "id: message" of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace pumice::test
