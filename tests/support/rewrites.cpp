#include "support/rewrites.h"

#include "passes/passes.h"
#include "pumice/error.h"
#include "reference/interpreter.h"

namespace pumice::test {

Graph rewritten(const Graph& graph, const std::function<void(Graph&)>& pass, Tolerance tolerance) {
  Graph result = graph;
  pass(result);
  result.validate();
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(all_close(reference::run(result, inputs), reference::run(graph, inputs), tolerance))
      << "before:\n"
      << graph.text() << "after:\n"
      << result.text();
  return result;
}

Graph simplified(const Graph& graph, Tolerance tolerance) { return rewritten(graph, simplify, tolerance); }

void lower_and_fuse(Graph& graph) {
  simplify(graph);
  expand_composites(graph, {});
  conv_transpose_to_conv(graph);
  fuse_epilogues(graph, {});
  fuse_pointwise(graph);
}

std::string outline(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.order())
    text.append(text.empty() ? "" : " ").append(name_of(graph.node(id).op));
  return text;
}

const Node& node_at(const Graph& graph, int position) { return graph.node(graph.order().at(position)); }

std::string reasons(const Graph& graph, std::string_view rule, bool applied) {
  std::vector<Decision> decisions = graph.decisions;
  for (const NodeId id : graph.order()) {
    const std::vector<Decision>& own = graph.node(id).origin.decisions;
    decisions.insert(decisions.end(), own.begin(), own.end());
  }
  std::string text;
  for (const Decision& decision : decisions)
    if (decision.rule == rule && decision.applied == applied) text += decision.why + "\n";
  return text;
}

testing::AssertionResult contains(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "[" << part << "] is not in [" << text << "]";
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.id() + ": " + error.what();
  }
  return "no error";
}

}  // namespace pumice::test
