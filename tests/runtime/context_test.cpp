#include <malloc.h>

#include <bit>
#include <future>

#include "api/compile.h"
#include "pumice/engine.h"
#include "pumice/gpu_memory.h"
#include "pumice/pipeline.h"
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

TEST_P(ContextOn, APipelineGivesEachRunItsOwnResultOrError) {
  const Engine built = engine();
  std::vector<std::vector<Tensor>> inputs;
  std::vector<std::future<std::vector<Tensor>>> results;
  {
    Pipeline pipeline(built, 2);
    for (int run = 0; run < 7; ++run) {
      const Tensor given = random_inputs(graph, run, {run % 3 + 1})[0];
      inputs.push_back(input_buffers(built, {given.shape()}));
      std::ranges::copy(given.elements<float>(), inputs.back()[0].elements<float>().begin());
      results.push_back(pipeline.submit(inputs.back()));
    }
    EXPECT_TRUE(fails_with([&] { pipeline.submit({}).get(); }, "input-count"));
  }
  for (int run = 0; run < 7; ++run)
    EXPECT_TRUE(all_close(results[run].get(), reference::run(graph, inputs[run])));
  EXPECT_TRUE(fails_with([&] { Pipeline(built, 0); }, "usage"));
}

TEST_P(ContextOn, AnFp16OverflowFailsTheRunThatCannotBeBuiltAgain) {
  const BuildOptions options{.device = GetParam(), .precision = Precision::Fp16, .threads = 1, .tune = false};
  Context context = make_engine(compile(graph, options)).create_context();
  const std::vector<Tensor> inputs = random_inputs(graph);
  const Tensor large = random_tensor(DataType::Float32, inputs[0].shape(), 1, -1e6, 1e6);
  EXPECT_TRUE(fails_with([&] { context.run({large}); }, "fp16-overflow", {"--layer-precision \"conv1=fp32"}));
  EXPECT_TRUE(all_close(context.run(inputs), reference::run(graph, inputs), {2e-3, 8e-3}));
}

TEST_P(ContextOn, OutputsOutliveLaterRunsAndARefusedOne) {
  Context context = engine().create_context();
  const std::vector<Tensor> inputs = random_inputs(graph), first = context.run(inputs);
  EXPECT_TRUE(fails_with([&] { context.run({random_tensor({4, 8, 5, 5})}); }, "input-shape", {"1 to 3"}));
  context.run(random_inputs(graph, 2));
  EXPECT_TRUE(all_close(first, reference::run(graph, inputs)));
}

TEST_P(ContextOn, EnqueueWritesTheCallersBuffers) {
  const Engine built = engine();
  Context context = built.create_context();
  const Tensor input = random_inputs(graph, 1, {3})[0];
  const Tensor output(DataType::Float32, built.output_shapes({input.shape()})[0]);
  const std::size_t input_bytes = input.bytes().size(), output_bytes = output.bytes().size();
  if (GetParam() == Device::Cuda) {
    const std::shared_ptr<void> from = allocate_gpu_memory(input_bytes),
                                to = allocate_gpu_memory(output_bytes);
    copy_to_gpu(from.get(), input.bytes().data(), input_bytes);
    context.enqueue({{from.get(), input.type(), input.shape()}}, {{to.get(), output.type(), output.shape()}});
    void* const per_thread_stream = std::bit_cast<void*>(std::uintptr_t{2});
    order_streams(nullptr, per_thread_stream);
    copy_from_gpu(output.bytes().data(), to.get(), output_bytes, per_thread_stream);
  } else {
    const Bytes misaligned = Bytes(input_bytes + 1).slice(1, input_bytes);
    std::copy_n(input.bytes().data(), input_bytes, misaligned.data());
    context.enqueue({{misaligned.data(), input.type(), input.shape()}},
                    {{output.bytes().data(), output.type(), output.shape()}});
  }
  context.wait();
  EXPECT_TRUE(is_close(output, reference::run(graph, {&input, 1})[0]));
}

TEST_P(ContextOn, EnqueueRefusesBuffersThatDoNotFit) {
  Context context = engine().create_context();
  const Tensor x = random_inputs(graph)[0];
  const Buffer input{x.bytes().data(), x.type(), x.shape()};
  EXPECT_TRUE(fails_with([&] { context.enqueue({input}, {}); }, "output-count"));
  EXPECT_TRUE(fails_with([&] { context.enqueue({input}, {input}); }, "output-buffer", {"y0", "2x8x1x1"}));
  EXPECT_TRUE(fails_with(
      [&] {
        context.enqueue({input}, {{nullptr, x.type(), {2, 8, 1, 1}}});
      },
      "buffer-null"));
  EXPECT_TRUE(fails_with([&] { engine().output_shapes({{4, 8, 5, 5}}); }, "input-shape", {"1 to 3"}));
}

TEST_P(ContextOn, ActivationsAreKeptOnlyWhenAskedFor) {
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(fails_with([&] { engine().create_context().activations(); }, "activations-not-kept"));
  const Engine kept = make_engine({.plan = engine().state().plan(), .options = {.keep_activations = true}});
  Context context = kept.create_context();
  EXPECT_TRUE(all_close(context.run(inputs), engine().create_context().run(inputs), {}));
  const NamedTensors activations = context.activations();
  for (const Layer& layer : kept.layers())
    for (const LayerTensor& output : layer.outputs)
      EXPECT_EQ(activations.at(output.name).shape(), output.shape) << layer.name;
}

TEST(Context, OutputShapesThatDependOnDataAreRefused) {
  GraphBuilder g;
  const Graph graph = g.finish({g.node(NonZero{g.data_symbol("count", 4)}, {g.input({4}, DataType::Bool)})});
  EXPECT_TRUE(fails_with([&] { make_engine(compile(graph, {.device = Device::Cpu})).output_shapes({{4}}); },
                         "shape-from-data", {"y0", "use run()"}));
}

TEST(Context, SegmentsReadAnyEarlierSlot) {
  GraphBuilder negation, difference;
  Plan plan =
      compile(negation.finish({negation.op(ScalarOp::Neg, {negation.input({2})})}), {.device = Device::Cpu});
  const ValueId a = difference.input({2}), b = difference.input({2});
  plan.segments.push_back(
      compile(difference.finish({difference.op(ScalarOp::Sub, {a, b})}), {.device = Device::Cpu})
          .segments[0]);
  plan.segments[0].reads = {0};
  plan.segments[1].reads = {1, 0};
  plan.results = {2, 0, 1};
  plan.outputs.resize(3, plan.outputs[0]);
  const Tensor x = tensor_of({2}, {1, 2});
  EXPECT_TRUE(all_close(make_engine(plan).create_context().run({x}),
                        std::vector{tensor_of({2}, {-2, -4}), x, tensor_of({2}, {-1, -2})}, {}));
  plan.segments[1].reads = {1, 2};
  EXPECT_TRUE(fails_with([&] { make_engine(plan).create_context().run({x}); }, "engine-damaged"));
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
