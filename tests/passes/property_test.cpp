#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "support/random_graph.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

constexpr std::uint64_t kPropertySeeds = 150;

std::function<void(Graph&)> planned_for(Precision precision) {
  return [precision](Graph& graph) {
    lower_and_fuse(graph);
    assign_precision(graph, {.precision = precision}, Device::Cuda);
  };
}

TEST(RandomGraphs, KeepTheirAnswersThroughEveryPass) {
  for (std::uint64_t seed = 1; seed <= kPropertySeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph({.seed = seed, .dynamic_batch = seed % 3 == 0});
    rewritten(simplified(graph, {2e-5, 2e-4}), planned_for(Precision::Fp32), {2e-5, 2e-4});
  }
}

TEST(RandomGraphs, StayCloseInFp16) {
  for (std::uint64_t seed = 1; seed <= kPropertySeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    rewritten(random_graph({.seed = 1000 + seed}), planned_for(Precision::Fp16), {1e-2, 4e-2});
  }
}

// Folding moves a sum by its last bit, and so now and then a code by one step.
TEST(RandomGraphs, KeepTheirQuantizedAnswers) {
  for (std::uint64_t seed = 1; seed <= kPropertySeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    rewritten(random_graph({.seed = 2000 + seed, .quantized = true}), planned_for(Precision::Fp32),
              {3e-3, 1e-3, 0.05});
  }
}

TEST(RandomGraphs, AreSettledByOneSimplify) {
  for (std::uint64_t seed = 1; seed <= kPropertySeeds && !HasFailure(); ++seed) {
    Graph graph = random_graph({.seed = 3000 + seed, .steps = 30, .quantized = seed % 2 == 0});
    simplify(graph);
    const std::string once = graph.text();
    simplify(graph);
    EXPECT_EQ(graph.text(), once) << "seed " << seed;
  }
}

}  // namespace
}  // namespace pumice::test
