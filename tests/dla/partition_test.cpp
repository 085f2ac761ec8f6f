#include "targets/dla/partition.h"

#include <random>

#include "support/graph_builder.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

using dla::Unit;
using dla::UnitSet;

/// A node for each letter, 'D' for the DLA or 'g' for the GPU, that reads the nodes listed. -1 and -2 are
/// inputs.
struct LetterGraph {
  LetterGraph(std::string_view devices, const std::vector<std::vector<int>>& reads) {
    GraphBuilder g;
    std::vector<ValueId> values{g.input({1, 2}), g.input({1, 2})};
    for (std::size_t i = 0; i < devices.size(); ++i) {
      values.push_back(g.add(values[reads[i].front() + 2], values[reads[i].back() + 2]));
      units.push_back(
          {{g.graph.producer(values.back()).value()}, std::vector<Decision>(devices[i] == 'g' ? 1 : 0)});
    }
    graph = g.finish({values.back()});
  }

  std::vector<UnitSet> subgraphs(bool joins_unconnected = false) const {
    return dla::find_subgraphs(graph, units, joins_unconnected);
  }

  Graph graph;
  std::vector<Unit> units;
};

TEST(DlaPartition, AShortcutRoundAFallbackMakesNoCycle) {
  EXPECT_EQ(LetterGraph("DgD", {{-1}, {0}, {0, 1}}).subgraphs(), (std::vector<UnitSet>{{0}, {2}}));
}

TEST(DlaPartition, BranchesOfOneTensorShareASubgraph) {
  EXPECT_EQ(LetterGraph("gDDg", {{-1}, {0}, {0}, {1, 2}}).subgraphs(), (std::vector<UnitSet>{{1, 2}}));
}

TEST(DlaPartition, AnEarlyBranchWaitsForItsReader) {
  EXPECT_EQ(LetterGraph("DDgD", {{-2}, {-1}, {1}, {0, 2}}).subgraphs(), (std::vector<UnitSet>{{0, 3}, {1}}));
}

TEST(DlaPartition, UnconnectedPartsJoinOnlyIfAsked) {
  const LetterGraph two("DDg", {{-2}, {-1}, {0, 1}});
  EXPECT_EQ(two.subgraphs().size(), 2);
  EXPECT_EQ(two.subgraphs(true).size(), 1);
}

TEST(DlaPartition, AnyChoiceOfSubgraphsRunsEachUnitOnceAndAfterItsInputs) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::string devices;
    std::vector<std::vector<int>> reads;
    for (int i = 0; i < 30; ++i) {
      const auto earlier = [&] { return std::max(-2, i - 1 - static_cast<int>(random() % (2 + seed % 12))); };
      devices += random() % 3 == 0 ? 'g' : 'D';
      reads.push_back({earlier(), earlier()});
    }
    const LetterGraph letters(devices, reads);
    std::vector<UnitSet> kept = letters.subgraphs(seed % 5 == 0);
    std::erase_if(kept, [&](const UnitSet& /*subgraph*/) { return seed % 2 == 0 && random() % 3 == 0; });

    std::vector<int> runs(devices.size());
    std::size_t subgraphs = 0;
    for (const dla::Stage& stage : dla::order_stages(letters.graph, letters.units, kept)) {
      subgraphs += stage.subgraph >= 0 ? 1 : 0;
      for (const int unit : stage.units) {
        for (const int input : reads[unit]) ASSERT_TRUE(input < 0 || runs[input] == 1) << "seed " << seed;
        ASSERT_TRUE(stage.subgraph < 0 || devices[unit] == 'D') << "seed " << seed;
        ++runs[unit];
      }
    }
    ASSERT_EQ(runs, std::vector<int>(devices.size(), 1)) << "seed " << seed;
    ASSERT_EQ(subgraphs, kept.size()) << "seed " << seed;
  }
}

TEST(DlaPartition, ALongChainNeedsNoDeepStack) {
  constexpr int kLength = 20000;
  std::string devices;
  std::vector<std::vector<int>> reads;
  for (int i = 0; i < kLength; ++i) {
    devices += i % 2 == 0 ? 'D' : 'g';
    reads.push_back({i - 1, -1});
  }
  const LetterGraph chain(devices, reads);
  EXPECT_EQ(dla::order_stages(chain.graph, chain.units, chain.subgraphs()).size(), kLength);
}

}  // namespace
}  // namespace pumice::test
