#include <malloc.h>

#include <future>

#include "plan/compile.h"
#include "pumice/engine.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/graph_builder.h"
#include "support/scratch.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

Graph small_residual_network() {
  GraphBuilder g;
  const ValueId x = g.input({g.symbol("batch", 1, 2, 3), 8, 5, 5});
  return g.finish({g.global_mean(g.relu(g.add(g.conv(x), x)))});
}

/// Each test runs on the CPU, and on the GPU where there is one.
class ContextOn : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::Cuda && !cuda::status().front().available) GTEST_SKIP() << "needs a GPU";
  }
  Engine engine() const {
    return make_engine(compile(graph, {.device = GetParam(), .threads = 1, .tune = false}));
  }

  const Graph graph = small_residual_network();
};

TEST_P(ContextOn, ASavedEngineRunsByNameAtEveryBatch) {
  const ScratchFolder folder;
  engine().save(folder.path("engine"));
  // The context outlives every Engine.
  Context context = Engine::load(folder.path("engine")).create_context();
  for (const std::int64_t batch : {3, 1, 2}) {
    const std::vector<Tensor> inputs = random_inputs(graph, batch, {batch});
    EXPECT_TRUE(is_close(context.run_named({{"x0", inputs[0]}}).at("y0"), reference::run(graph, inputs)[0]));
  }
}

TEST_P(ContextOn, OutputsOutliveLaterRunsAndARefusedOne) {
  Context context = engine().create_context();
  const std::vector<Tensor> inputs = random_inputs(graph), first = context.run(inputs);
  EXPECT_TRUE(fails_with([&] { context.run({random_tensor({4, 8, 5, 5})}); }, "input-shape", {"1 to 3"}));
  context.run(random_inputs(graph, 2));
  EXPECT_TRUE(all_close(first, reference::run(graph, inputs)));
}

TEST_P(ContextOn, TimingRepeatsTheLastRun) {
  const Engine built = engine();
  Context context = built.create_context();
  EXPECT_TRUE(fails_with([&] { context.time_runs(1); }, "no-run"));
  context.run(random_inputs(graph));
  EXPECT_EQ(context.time_runs(7).size(), 7);
  EXPECT_EQ(context.time_layers(2).size(), built.layers().size());
}

TEST_P(ContextOn, OneEngineServesEightThreadsWithTheSameBits) {
  const auto serve = [this](const Engine& served, int thread) {
    Context context = served.create_context();
    std::vector<Tensor> results;
    for (int run = 0; run < 20; ++run)
      results.push_back(context.run(random_inputs(graph, 100 * thread + run, {1 + (thread + run) % 3}))[0]);
    return results;
  };
  // It is not loaded yet, so the threads race to do that too.
  const Engine shared = engine();
  std::vector<std::future<std::vector<Tensor>>> threads;
  for (int thread = 0; thread < 8; ++thread)
    threads.push_back(std::async(std::launch::async, serve, shared, thread));
  for (int thread = 0; thread < 8; ++thread)
    EXPECT_TRUE(all_close(threads[thread].get(), serve(shared, thread), {}));
}

TEST_P(ContextOn, AHundredThousandRunsLeakNothing) {
  const Engine built = engine();
  const std::vector<Tensor> small = random_inputs(graph, 1, {1}), large = random_inputs(graph, 1, {2});
  const auto heap_after = [&](int contexts) {
    for (int i = 0; i < contexts; ++i) {
      Context context = built.create_context();
      for (int run = 0; run < 1000; ++run) context.run(run % 100 == 0 ? large : small);
    }
    const struct mallinfo2 heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const std::size_t before = heap_after(2);
  // The allocator's own caches move the figure a little. One lost block for each run would be 3 MB.
  EXPECT_LT(heap_after(100), before + 100'000);
}

INSTANTIATE_TEST_SUITE_P(Device, ContextOn, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace pumice::test
