// Runs on the caller's streams and buffers, on the emulator and on a GPU.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "cuda/emulator.h"
#include "cuda/emulator_streams.h"
#include "cuda/gpu_bench.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/graph_builder.h"
#include "support/scratch.h"
#include "support/tensors.h"
#include "targets/cuda/runtime/execution.h"

namespace pumice::test::enqueue {
namespace {

using cuda::DevicePointer;
using cuda::Stream;

constexpr Tolerance kHalfPrecision{5e-3, 2e-2};

/// Its input and its output have one shape.
Graph two_convolutions() {
  GraphBuilder g;
  const ValueId x = g.input({g.symbol("batch", 1, 2, 2), 8, 6, 6});
  return g.finish({g.add(g.conv(g.relu(g.conv(x))), x)});
}

/// The parameter says whether the GPU is emulated.
class Enqueue : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && !can_compile_for_emulator()) GTEST_SKIP() << "the sources are not here";
    gpu = GetParam() ? TestGpu::emulated() : TestGpu::real("");
    if (!gpu) GTEST_SKIP() << "needs a GPU";
    if (GetParam()) gpu->gpu = emulated_gpu_with_streams();
    scope.emplace(gpu->gpu);
    stream.emplace(gpu->gpu);
  }

  Segment compiled(const Graph& built, const BuildOptions& options = {.precision = Precision::Fp16}) const {
    cuda::Schedule schedule = schedule_for(built, gpu->target, options);
    return cuda::assemble(std::move(schedule), gpu->target, options, gpu->compile);
  }
  void load(const Segment& segment, bool keep_activations = false) {
    code.emplace(gpu->gpu, segment, keep_activations);
    execution = code->create_execution();
  }
  void load_two_convolutions(bool keep_activations = false) {
    static std::map<bool, Segment> segments;
    if (!segments.contains(GetParam())) segments[GetParam()] = compiled(graph);
    load(segments[GetParam()], keep_activations);
  }

  /// `spare` bytes follow it.
  DevicePointer upload(const Tensor& tensor, std::size_t offset = 0, std::size_t spare = 256) {
    const Bytes& bytes = tensor.bytes();
    const DevicePointer address =
        memory.emplace_back(gpu->gpu, offset + bytes.size() + spare, "a test").address() + offset;
    stream->upload(address, bytes.data(), bytes.size());
    stream->wait();
    return address;
  }
  DevicePointer blank(std::size_t offset = 0) { return upload({DataType::Float32, {2, 8, 6, 6}}, offset); }
  Tensor download(DevicePointer address, const Stream& after, Ints shape = {2, 8, 6, 6}) const {
    Tensor tensor(DataType::Float32, std::move(shape));
    after.download(tensor.bytes().data(), address, tensor.bytes().size());
    return tensor;
  }
  StreamExecution& streamed() const { return dynamic_cast<StreamExecution&>(*execution); }
  void enqueue(DevicePointer input, DevicePointer output, const Stream& on, const Ints& symbols = {2}) const {
    streamed().enqueue(std::vector{std::bit_cast<void*>(input)}, std::vector{std::bit_cast<void*>(output)},
                       symbols, on.handle());
  }
  Tensor expected(const Tensor& input) const { return reference::run(graph, {&input, 1})[0]; }

  const Graph graph = two_convolutions();
  const Tensor x = random_inputs(graph)[0], other_x = random_inputs(graph, 2)[0];
  std::optional<TestGpu> gpu;
  std::optional<cuda::Gpu::Scope> scope;
  std::optional<Stream> stream;
  std::vector<cuda::DeviceMemory> memory;
  std::optional<cuda::LoadedCode> code;
  std::unique_ptr<Execution> execution;
};

TEST_P(Enqueue, AppendsToACacheInPlaceAndChangesOneGraphAsThatGrows) {
  GraphBuilder g;
  const ValueId cache = g.input({g.symbol("past", 0, 4, 9), 16});
  const ValueId row = g.linear(g.relu(g.linear(g.relu(g.linear(g.input({1, 16}), 16)), 16)), 16);
  const ValueId longer = g.concat({cache, row}, 0);
  const Graph step = g.finish({longer, g.linear(g.reduce(longer, Reducer::Sum, {0}), 16)});
  load(compiled(step, {.precision = Precision::Fp16, .carry = {{"y0", "x0"}}}));

  Tensor kept(DataType::Float32, {0, 16});
  DevicePointer place = blank();
  const DevicePointer input = blank(), sum = blank();
  for (std::int64_t past = 0; past < 8; ++past) {
    const Tensor given = random_tensor(DataType::Float32, {1, 16}, past + 1);
    stream->upload(input, given.bytes().data(), given.bytes().size());
    // The last run gives its output another place, which takes a copy.
    const DevicePointer before = std::exchange(place, past < 7 ? place : blank());
    emulated_calls() = {};
    streamed().enqueue(std::vector{std::bit_cast<void*>(before), std::bit_cast<void*>(input)},
                       std::vector{std::bit_cast<void*>(place), std::bit_cast<void*>(sum)}, {past},
                       stream->handle());
    EXPECT_EQ(emulated_calls().copies, GetParam() && past == 7 ? 1 : 0);
    EXPECT_EQ(emulated_calls().launches > 0, GetParam() && past < 2) << past;
    const std::vector<Tensor> wanted = reference::run(step, std::vector{kept, given});
    kept = wanted[0];
    EXPECT_TRUE(is_close(download(place, *stream, kept.shape()), kept, kHalfPrecision)) << past;
    EXPECT_TRUE(is_close(download(sum, *stream, {1, 16}), wanted[1], kHalfPrecision)) << past;
  }
}

TEST_P(Enqueue, UsesBuffersInPlaceAndReplaysThoseThatComeAgain) {
  load_two_convolutions();
  const DevicePointer input = upload(x), output = blank();
  for (int run = 0; run < 4; ++run) {
    const Tensor given = random_inputs(graph, run)[0];
    stream->upload(input, given.bytes().data(), given.bytes().size());
    emulated_calls() = {};
    enqueue(input, output, *stream);
    EXPECT_EQ(emulated_calls().copies, 0);
    EXPECT_EQ(emulated_calls().launches > 0, GetParam() && run < 2);
    EXPECT_TRUE(is_close(download(output, *stream), expected(given), kHalfPrecision)) << run;
  }
  // The same addresses with another shape are another graph, which leaves the second sample alone.
  const Tensor before = download(output + x.bytes().size() / 2, *stream, {1, 8, 6, 6});
  const Tensor one = random_inputs(graph, 9, {1})[0];
  stream->upload(input, one.bytes().data(), one.bytes().size());
  stream->fill(input + one.bytes().size(), 0, one.bytes().size());
  enqueue(input, output, *stream, {1});
  EXPECT_TRUE(is_close(download(output, *stream, one.shape()), expected(one), kHalfPrecision));
  EXPECT_TRUE(is_equal(download(output + one.bytes().size(), *stream, one.shape()), before));
}

TEST_P(Enqueue, KeepsItsActivationsInTheCallersArenaAndNothingThereBetweenRuns) {
  const Segment segment = compiled(graph);
  load(segment);
  const std::int64_t bytes = make_engine(Plan{.segments = {segment}}).arena_bytes();
  const DevicePointer arena = upload({DataType::UInt8, {bytes}}, 0, 0), input = upload(x), output = blank();
  execution = code->create_execution_in(std::bit_cast<void*>(arena));
  for (int run = 0; run < 3; ++run) {
    stream->fill(arena, 0xff, bytes);
    enqueue(input, output, *stream);
    EXPECT_TRUE(is_close(download(output, *stream), expected(x), kHalfPrecision)) << run;
    EXPECT_NE(download(arena, *stream, {bytes / 4}).bytes().text(), std::string(bytes, '\xff'));
  }
  const Bytes on_host(bytes);
  EXPECT_TRUE(fails_with([&] { code->create_execution_in(on_host.data()); }, "arena"));
}

TEST_P(Enqueue, DoesNotWait) {
  if (!GetParam()) GTEST_SKIP() << "a GPU does not hold its work back";
  load_two_convolutions();
  const DevicePointer output = blank();
  enqueue(upload(x), output, *stream);
  EXPECT_TRUE(is_equal(download(output, Stream(gpu->gpu)), {DataType::Float32, x.shape()}));
  streamed().wait();
  EXPECT_TRUE(is_close(download(output, Stream(gpu->gpu)), expected(x), kHalfPrecision));
}

TEST_P(Enqueue, RunsOnDifferentStreamsFollowOneAnother) {
  load_two_convolutions();
  const Stream second(gpu->gpu), legacy(gpu->gpu, nullptr);
  const DevicePointer input = upload(x), a = blank(), b = blank(), c = blank();
  for (int run = 0; run < 3; ++run) {
    for (const DevicePointer output : {a, b, c}) stream->fill(output, 0, x.bytes().size());
    stream->wait();
    enqueue(input, a, *stream);
    enqueue(a, b, second);
    enqueue(b, c, legacy);
    EXPECT_TRUE(is_close(download(c, legacy), expected(expected(expected(x))), {1e-2, 5e-2})) << run;
  }
}

TEST_P(Enqueue, AnOrdinaryRunFollowsAnEnqueuedOne) {
  load_two_convolutions();
  const DevicePointer output = blank();
  enqueue(upload(x, 4), output, *stream);
  execution->set_inputs({&other_x, 1}, {2});
  execution->run();
  EXPECT_TRUE(is_close(execution->outputs()[0], expected(other_x), kHalfPrecision));
  EXPECT_TRUE(is_close(download(output, Stream(gpu->gpu)), expected(x), kHalfPrecision));
}

TEST_P(Enqueue, CopiesBuffersThatAreMisalignedTightOrShared) {
  load_two_convolutions();
  const DevicePointer shared = upload(x);
  const std::pair<DevicePointer, DevicePointer> pairs[] = {
      {upload(x, 4), blank()}, {upload(x), blank(1)}, {upload(x, 0, 0), blank()}, {shared, shared}};
  for (const auto& [input, output] : pairs) {
    emulated_calls() = {};
    enqueue(input, output, *stream);
    EXPECT_EQ(emulated_calls().copies, GetParam() ? 1 : 0);
    EXPECT_TRUE(is_close(download(output, *stream), expected(x), kHalfPrecision));
  }
}

TEST_P(Enqueue, IsCapturedIntoTheCallersGraph) {
  load_two_convolutions();
  const DevicePointer input = upload(x), middle = blank(4), output = blank(), later = blank();
  for (int run = 0; run < 2; ++run) enqueue(input, middle, *stream);
  const cuda::LaunchGraph captured = stream->capture([&] {
    enqueue(input, middle, *stream);
    enqueue(middle, output, *stream);
  });
  const Stream second(gpu->gpu);
  for (const Tensor& given : {other_x, x}) {
    stream->upload(input, given.bytes().data(), given.bytes().size());
    stream->replay(captured);
    // A replay is in order with the execution's other runs too.
    enqueue(output, later, second);
    EXPECT_TRUE(is_close(download(later, second), expected(expected(expected(given))), {1e-2, 5e-2}));
  }
}

TEST_P(Enqueue, RefusesMemoryThatIsNotItsGpus) {
  load_two_convolutions();
  const auto on_host = std::bit_cast<DevicePointer>(x.bytes().data());
  EXPECT_TRUE(fails_with([&] { enqueue(on_host, blank(), *stream); }, "buffer-device",
                         {"input \"x0\" is not in GPU memory"}));
  EXPECT_TRUE(fails_with([&] { enqueue(blank(), on_host, *stream); }, "buffer-device", {"output \"y0\""}));
  if (GetParam()) {
    const cuda::Gpu second = emulated_gpu_with_streams(1);
    const cuda::Gpu::Scope second_scope(second);
    const cuda::DeviceMemory elsewhere(second, 4096, "a test");
    EXPECT_TRUE(fails_with([&] { enqueue(elsewhere.address(), elsewhere.address(), *stream); },
                           "buffer-device", {"is on GPU 1, and the engine runs on GPU 0"}));
  }
  const DevicePointer output = blank();
  enqueue(upload(x), output, *stream);
  EXPECT_TRUE(is_close(download(output, *stream), expected(x), kHalfPrecision));
}

TEST_P(Enqueue, AFailedCheckIsThrownByTheNextCall) {
  GraphBuilder g;
  load(compiled(g.finish({g.node(Gather{}, {g.random({5, 4}), g.input({1}, DataType::Int64)})})));
  const DevicePointer good = upload(tensor_of({1}, {2}, DataType::Int64)),
                      bad = upload(tensor_of({1}, {7}, DataType::Int64)), output = blank();
  enqueue(bad, output, *stream, {});
  EXPECT_TRUE(fails_with([&] { streamed().wait(); }, "index-out-of-range", {"gather1"}));
  enqueue(bad, output, *stream, {});
  stream->wait();
  EXPECT_TRUE(fails_with([&] { enqueue(good, output, *stream, {}); }, "index-out-of-range"));
  enqueue(good, output, *stream, {});
  EXPECT_NO_THROW(streamed().wait());
}

TEST_P(Enqueue, FailsOnceWhereANanMayHaveSpreadAndIsExactFromThenOn) {
  GraphBuilder g;
  const Graph grouped = g.finish({g.conv(g.input({2, 8, 6, 6}), {.groups = 2})});
  load(compiled(grouped));
  const Tensor holed = random_inputs(grouped)[0];
  const DevicePointer output = blank();
  enqueue(upload(holed), output, *stream, {});
  EXPECT_NO_THROW(streamed().wait());

  holed.elements<float>()[0] = NAN;
  const DevicePointer input = upload(holed);
  enqueue(input, output, *stream, {});
  EXPECT_TRUE(fails_with([&] { streamed().wait(); }, "nan-spread", {"conv1"}));
  enqueue(input, output, *stream, {});
  EXPECT_NO_THROW(streamed().wait());
  EXPECT_TRUE(is_close(download(output, *stream), reference::run(grouped, {&holed, 1})[0], kHalfPrecision));
}

TEST_P(Enqueue, SizesFromDataStayOnTheGpuAndCanBeCaptured) {
  GraphBuilder g;
  const ValueId found = g.node(NonZero{g.data_symbol("count", 4)}, {g.input({4}, DataType::Bool)});
  load(compiled(g.finish({g.reduce(g.cast(found, DataType::Float32), Reducer::Sum, {0})})));
  const DevicePointer input = upload(tensor_of({4}, {0, 1, 0, 1}, DataType::Bool)), output = blank();
  enqueue(input, output, *stream, {4});
  EXPECT_TRUE(is_equal(download(output, *stream, {1}), tensor_of({1}, {4})));
  const cuda::LaunchGraph captured = stream->capture([&] { enqueue(input, output, *stream, {4}); });
  for (const auto& [flags, sum] :
       {std::pair(tensor_of({4}, {1, 1, 1, 1}, DataType::Bool), 6.0), {Tensor(DataType::Bool, {4}), 0.0}}) {
    stream->upload(input, flags.bytes().data(), 4);
    stream->replay(captured);
    EXPECT_TRUE(is_equal(download(output, *stream, {1}), tensor_of({1}, {sum})));
  }
}

TEST_P(Enqueue, KeepsARunsInputsOnRequest) {
  load_two_convolutions();
  const DevicePointer input = upload(x), output = blank();
  for (const bool keeps : {false, true}) {
    streamed().keep_enqueued_inputs(keeps);
    stream->upload(input, x.bytes().data(), x.bytes().size());
    enqueue(input, output, *stream);
    stream->upload(input, other_x.bytes().data(), other_x.bytes().size());
    EXPECT_TRUE(is_close(download(output, *stream), expected(x), kHalfPrecision));
    EXPECT_TRUE(is_equal(streamed().enqueued_inputs().value().at(0), keeps ? x : other_x));
  }
}

TEST_P(Enqueue, AnIfRunsButCannotBeCaptured) {
  const auto branch = [](ScalarOp op) {
    GraphBuilder inner;
    return Subgraph{std::make_shared<const Graph>(inner.finish({inner.op(op, {inner.input({1})})}))};
  };
  GraphBuilder g;
  const ValueId number = g.input({1});
  const ValueId is_negative = g.reshape(g.op(ScalarOp::Less, {number, g.scalar(0)}), {});
  load(compiled(g.finish({g.node(If{branch(ScalarOp::Neg), branch(ScalarOp::Sqrt), {g.graph.type(number)}},
                                 {is_negative, number})})));
  const DevicePointer input = upload(tensor_of({1}, {9})), output = blank();
  enqueue(input, output, *stream, {});
  EXPECT_TRUE(is_equal(download(output, *stream, {1}), tensor_of({1}, {3})));
  EXPECT_TRUE(
      fails_with([&] { stream->capture([&] { enqueue(input, output, *stream, {}); }); }, "stream-capture"));
}

TEST_P(Enqueue, KeptActivationsAreThoseOfTheSameKernels) {
  load_two_convolutions(true);
  execution->set_inputs({&x, 1}, {2});
  execution->run();
  std::vector<Tensor> computed;
  reference::run(graph, {&x, 1}, [&](ValueId, const Tensor& value) { computed.push_back(value); });
  const std::vector<Activation> kept = execution->activations();
  // The ReLU's result, which lies channels last in FP16, and the output.
  for (const Tensor& value : {computed[1], computed.back()})
    EXPECT_TRUE(std::any_of(kept.begin(), kept.end(), [&](const Activation& activation) {
      return is_close(activation.values(), value, kHalfPrecision);
    }));
}

INSTANTIATE_TEST_SUITE_P(Streams, Enqueue, testing::Bool(),
                         [](const auto& tested) { return tested.param ? "OnHost" : "OnGpu"; });

}  // namespace
}  // namespace pumice::test::enqueue
