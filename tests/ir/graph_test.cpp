#include "base/record.h"
#include "ir/as_loops.h"
#include "reference/interpreter.h"

#include "support/random_graph.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

TEST(Graph, PutsALaterNodeJustBeforeItsReader) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 4, 4}), first = g.relu(x), pooled = g.max_pool(first);
  Graph graph = g.finish({g.conv(pooled)});
  graph.replace_uses(first, graph.add(Transpose{{0, 1, 3, 2}}, {first}));
  graph.validate();
  EXPECT_EQ(outline(graph), "Pointwise Transpose Pool Conv");
}

TEST(Graph, OrdersAChainOfAnyLength) {
  GraphBuilder g;
  const ValueId x = g.input({2});
  Graph graph = g.finish({g.relu(x)});
  // Each new node goes in front, so the first by id is the deepest.
  for (int i = 0; i < 100000; ++i) graph.replace_uses(x, graph.add(Reshape{{2}}, {x}));
  EXPECT_EQ(graph.order().front(), NodeId{100000});
  EXPECT_EQ(graph.order().back(), NodeId{0});
}

TEST(Graph, NeedsTheNodeThatSetsASymbol) {
  GraphBuilder g;
  const Dim count = g.data_symbol("count", 6);
  g.node(NonZero{count}, {g.input({6}, DataType::Bool)});
  ExprBuilder e;
  const Graph graph = g.finish({g.node(Loops{.body = e.finish(e.size(count, DataType::Int64))}, {})});
  const Graph stored = Graph::from_record(graph.to_record());
  EXPECT_EQ(outline(stored), "NonZero Loops");
  EXPECT_EQ(
      to_ints(reference::run(stored, std::vector{tensor_of({6}, {1, 0, 1, 1, 0, 0}, DataType::Bool)})[0]),
      Ints{3});
}

TEST(Graph, SurvivesStorage) {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const Graph graph = random_graph({.seed = seed, .dynamic_batch = true, .quantized = true});
    const Graph stored = rewritten(graph, [](Graph& g) { g = Graph::from_record(g.to_record()); }, {});
    EXPECT_EQ(outline(stored), outline(graph));
  }
}

TEST(InferTypes, RefusesInputsThatDoNotFit) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 5, 5});
  const Window window{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  EXPECT_TRUE(contains(error_of([&] {
                         g.node(Conv{window}, {x, g.random({8, 3, 3, 3}), g.random({8})});
                       }),
                       "disagree on the channels"));
  EXPECT_TRUE(contains(error_of([&] {
                         g.node(Conv{window}, {x, g.random({8, 4, 7, 7}), g.random({8})});
                       }),
                       "a window of 7 does not fit"));
  EXPECT_TRUE(contains(error_of([&] { g.add(x, g.random({3})); }), "do not broadcast"));
  EXPECT_TRUE(contains(error_of([&] { g.reshape(x, {7, 7}); }), "cannot be reshaped"));
  EXPECT_TRUE(contains(error_of([&] { g.slice(x, 1, 2, 3); }), "leaves its input"));
  EXPECT_TRUE(
      contains(error_of([&] { g.node(Pointwise{identity_expr(DataType::Int64)}, {x}); }), "shape-mismatch"));
}

TEST(InferTypes, ListsWhatItAssumesOfSymbols) {
  const Dim h = Dim::symbol(0), even = floor_div(h, 2) * 2;
  const std::vector<Type> parts{{DataType::Float32, {1, h}}, {DataType::Float32, {2, even}}};
  EXPECT_EQ(infer_types(Concat{0}, parts)[0].shape, (Shape{3, h}));
  EXPECT_EQ(assumed_equal(Concat{0}, parts), (std::vector{std::pair(h, even)}));
}

void rewrite_all_as_loops(Graph& graph) {
  for (const NodeId id : graph.order())
    if (std::optional<Loops> loops = as_loops(graph, graph.node(id)))
      graph.rewrite(id, *loops, graph.node(id).inputs);
}

TEST(AsLoops, MeansWhatThePrimitivesDo) {
  for (std::uint64_t seed = 1; seed <= 60; ++seed) {
    SCOPED_TRACE(seed);
    rewritten(random_graph({.seed = seed, .steps = 6, .dynamic_batch = seed % 2 == 0}), rewrite_all_as_loops);
  }
}

TEST(AsLoops, LoadsUntouchedAxesAtBareCoordinates) {
  GraphBuilder g;
  const ValueId x = g.input({2, 8, 4, 6});
  const auto bare_axes = [&](ValueId value) {
    const Expr body = as_loops(g.graph, g.graph.node(g.graph.producer(value).value())).value().body;
    Ints axes;
    for (const Term& term : body.terms)
      for (const int arg : term.args)
        if (term.op == ScalarOp::Load && term.index == 0 && body.terms[arg].op == ScalarOp::Coordinate)
          axes.push_back(body.terms[arg].index);
    return axes;
  };
  EXPECT_EQ(bare_axes(g.conv(x, {.filters = 8, .groups = 8})), (Ints{0, 1}));
  EXPECT_EQ(bare_axes(g.reshape(x, {2, 2, 16, 6})), (Ints{0, 3}));
  EXPECT_EQ(bare_axes(g.slice(x, 2, 1, 2)), (Ints{0, 1, 3}));
}

}  // namespace
}  // namespace pumice::test
