#include <gtest/gtest.h>

#include "api/compile.h"
#include "cuda/emulator.h"
#include "cuda/gpu_bench.h"
#include "ir/custom_operators.h"
#include "reference/interpreter.h"
#include "runtime/program.h"
#include "support/graph_builder.h"
#include "support/scratch.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

/// Gives its input backwards, and the numbers of its rows.
Graph graph_with_custom_operator(const std::string& name, const std::string& cuda) {
  CustomOperator custom{.domain = "test", .name = name};
  custom.infer = [](const std::vector<TensorType>& inputs, const OperatorAttributes&) {
    return std::vector<TensorType>{inputs[0], {DataType::Int64, {inputs[0].shape[0]}}};
  };
  custom.run = [](const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  const OperatorAttributes&) {
    const std::span<float> from = inputs[0].elements<float>();
    std::reverse_copy(from.begin(), from.end(), outputs[0].elements<float>().begin());
    for (std::int64_t row = 0; row < outputs[1].count(); ++row)
      outputs[1].elements<std::int64_t>()[row] = row;
  };
  if (!cuda.empty()) custom.cuda_source = [=](const OperatorAttributes&) { return cuda; };
  register_operator(custom);

  GraphBuilder g;
  const ValueId x = g.transpose(g.relu(g.input({13, 5})), {1, 0});
  Custom op{"test:" + name};
  op.results = infer_custom_types(op, {&g.graph.type(x), 1}, {});
  const std::vector<ValueId> results = g.node_outputs(op, {x});
  return g.finish({g.op(ScalarOp::Neg, {results[0]}), results[1]});
}

void check_custom_operator_on(const TestGpu& gpu) {
  const Graph graph =
      graph_with_custom_operator("Reverse",
                                 "output0[index] = input0[input0_shape[0] * input0_shape[1] - 1 - "
                                 "index];\nif (index < output1_shape[0]) output1[index] = index;");
  const BuildOptions options{.precision = Precision::Fp16, .check_bounds = true};
  cuda::Schedule schedule = schedule_for(graph, gpu.target, options);
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(all_close(gpu.run(std::move(schedule), options, {inputs})[0], reference::run(graph, inputs),
                        {1e-3, 2e-3}));
}

TEST(CustomKernel, RunsOnTheEmulator) {
  if (!can_compile_for_emulator()) GTEST_SKIP() << "the sources are not here";
  check_custom_operator_on(TestGpu::emulated());
}

TEST(CustomKernel, RunsOnAGpu) {
  const std::optional<TestGpu> gpu = TestGpu::real("");
  if (!gpu) GTEST_SKIP() << "there is no GPU";
  check_custom_operator_on(*gpu);
}

TEST(CustomKernel, ItsAbsenceAndItsFaultsAreThePlugins) {
  const BuildOptions options{.target = "sm_87", .tune = false};
  EXPECT_TRUE(fails_with([&] { compile(graph_with_custom_operator("HostOnly", ""), options); },
                         "custom-operator", {"test:HostOnly", "--device cpu"}));
  if (!cuda::compiler_status().available) GTEST_SKIP() << "there is no NVRTC";
  EXPECT_TRUE(fails_with(
      [&] { compile(graph_with_custom_operator("Faulty", "output0[index] = nonsense;"), options); },
      "custom-operator", {"nonsense"}));
}

TEST(CustomKernel, ArithmeticOnAnOpenSizeIsRefused) {
  CustomOperator custom{.domain = "test", .name = "Lengthen"};
  custom.infer = [](std::vector<TensorType> inputs, const OperatorAttributes&) {
    return inputs[0].shape[0] += 2, inputs;
  };
  custom.run = [](const std::vector<Tensor>&, const std::vector<Tensor>&, const OperatorAttributes&) {};
  register_operator(custom);
  const std::vector<Type> inputs{{DataType::Float32, {Dim::symbol(0)}}};
  const std::vector<Symbol> symbols{{"length", 1, 4, 9}};
  EXPECT_TRUE(fails_with([&] { infer_custom_types({"test:Lengthen"}, inputs, symbols); }, "custom-operator",
                         {"--shape"}));
}

}  // namespace
}  // namespace pumice::test
