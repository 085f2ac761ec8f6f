// Attention, max pools and recurrences have several tilings, and the tuner may choose any.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "cuda/emulator.h"
#include "cuda/gpu_bench.h"
#include "reference/interpreter.h"
#include "runtime/program.h"
#include "support/cases.h"
#include "targets/cuda/jit/nvrtc.h"

namespace pumice::test {
namespace {

const Case& case_named(std::string_view name) {
  return *std::find_if(all_cases().begin(), all_cases().end(), [&](const Case& c) { return c.name == name; });
}

std::vector<std::string> tiled_case_names() {
  std::vector<std::string> names;
  for (const Case& tested : all_cases())
    if (tested.name.starts_with("tiled_") || tested.name.starts_with("loop_lstm"))
      names.push_back(tested.name);
  return names;
}

cuda::Job* tiled_job(cuda::Schedule& schedule) {
  for (cuda::Job& job : schedule.jobs)
    if (const std::string& label = job.candidates[0].label; label.find("attention ") != std::string::npos ||
                                                            label.starts_with("max pool") ||
                                                            label.starts_with("recurrence"))
      return &job;
  return nullptr;
}

/// Every `step`th, from the last.
void check_tilings(const TestGpu& gpu, const Case& tested, std::ptrdiff_t step) {
  const Precision precision = tested.precisions.back();
  BuildOptions options = tested.options(precision);
  options.check_bounds = true;
  const Graph graph = tested.graph();
  const Tensors inputs = tested.input_sets(graph)[0], expected = reference::run(graph, inputs);
  cuda::Schedule schedule = schedule_for(graph, gpu.target, options);
  cuda::Job* job = tiled_job(schedule);
  ASSERT_NE(job, nullptr);
  for (std::ptrdiff_t i = std::ssize(job->candidates) - 1; i >= 0; i -= step) {
    job->choose(job->candidates[i], schedule.storage);
    EXPECT_TRUE(tested.check(graph, precision, gpu.run(schedule, options, {inputs}).at(0), expected))
        << job->layer.kernel << " for sm_" << gpu.target.sm;
  }
}

class EveryTiling : public testing::TestWithParam<std::string> {};

TEST_P(EveryTiling, MatchesTheReference) {
  if (!TestGpu::real("")) GTEST_SKIP() << "no GPU";
  for (const std::string target : {"", "sm_87", "sm_75"}) {
    // Turing has too little shared memory for the widest heads, and neither TF32 nor BF16.
    if (target == "sm_75" &&
        (GetParam() == "tiled_attention_256" || GetParam().ends_with("tf32") || GetParam().ends_with("bf16")))
      continue;
    if (const auto gpu = TestGpu::real(target)) check_tilings(*gpu, case_named(GetParam()), 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, EveryTiling, testing::ValuesIn(tiled_case_names()),
                         [](const auto& tested) { return tested.param; });

TEST(OnHostTilings, MatchTheReference) {
  if (!can_compile_for_emulator()) GTEST_SKIP() << "the sources are not here";
  check_tilings(TestGpu::emulated(), case_named("tiled_attention_unaligned"), 2);
  check_tilings(TestGpu::emulated(), case_named("tiled_attention_of_one_token"), 5);
  check_tilings(TestGpu::emulated(), case_named("tiled_pool_int8_3x3_stride_2"), 2);
}

TEST(NvrtcTilings, KeepToTheirRegisters) {
  if (!cuda::compiler_status().available) GTEST_SKIP() << cuda::compiler_status().description;
  for (const auto& [name, sm] : {std::pair("tiled_attention_64", 90),
                                 {"tiled_attention_128", 86},
                                 {"tiled_pool_int8_3x3_stride_2", 87},
                                 {"tiled_pool_fp16_13x5", 75}}) {
    const Case& tested = case_named(name);
    cuda::Schedule schedule = schedule_for(tested.graph(), cuda::named_target(fmt::format("sm_{}", sm)),
                                           tested.options(tested.precisions.back()));
    const cuda::Job* job = tiled_job(schedule);
    ASSERT_NE(job, nullptr) << name;
    const cuda::Candidate& candidate = job->candidates[std::min<std::size_t>(job->candidates.size() - 1, 1)];
    const std::string log = cuda::compile_kernel(candidate.write(schedule.storage).source, sm, sm).log;
    EXPECT_NE(log.find(" 0 bytes spill stores"), std::string::npos) << candidate.label << "\n" << log;
  }
}

TEST(TwinCopy, LeavesTheConcatNothingToCopy) {
  const Case& tested = case_named("int8_concat_and_conv_want_different_scales");
  const cuda::Schedule schedule =
      schedule_for(tested.graph(), cuda::named_target("sm_90"), tested.options(Precision::Int8));
  std::string operations;
  for (const cuda::Job& job : schedule.jobs) operations += job.layer.operation + " ";
  EXPECT_EQ(operations, "Pointwise Conv Pointwise Conv Pointwise Conv Conv ");
}

std::string kernels_for_hopper(const Graph& graph) {
  std::string kernels;
  for (const cuda::Job& job :
       schedule_for(graph, cuda::named_target("sm_90"), {.precision = Precision::Fp16}).jobs)
    kernels += job.layer.kernel.substr(0, job.layer.kernel.find(' ')) + " ";
  return kernels;
}

TEST(SplitAndConcat, CopyNothing) {
  GraphBuilder g;
  const ValueId whole = g.conv(g.input({1, 32, 8, 8}), {32});
  const ValueId kept = g.slice(whole, 1, 0, 16), passed = g.slice(whole, 1, 16, 16);
  const Graph graph = g.finish({g.conv(g.concat({kept, passed, g.conv(passed, {16})}), {32})});
  // The one generated kernel converts the input.
  EXPECT_EQ(kernels_for_hopper(graph).rfind("generated"), 0);
}

TEST(SharedMask, IsSummedUpOnceForAllLayers) {
  GraphBuilder g;
  const ValueId x = g.input({2, 4, 200, 64}, DataType::Float16), mask = g.input({2, 1, 200, 200});
  const ValueId first = g.node(Attention{0.125F}, {x, x, x, mask});
  const std::string kernels = kernels_for_hopper(g.finish({g.node(Attention{0.125F}, {first, x, x, mask})}));
  EXPECT_TRUE(kernels.starts_with("mask ") && kernels.rfind("mask") == 0) << kernels;
}

TEST(Cliffs, VolumesAndRecurrencesHaveKernelsOfTheirOwn) {
  EXPECT_EQ(kernels_for_hopper(case_named("conv_3d_stem").graph()).find("generated", 1), std::string::npos);
  for (const char* name : {"loop_lstm", "loop_gru", "loop_recurrent"})
    EXPECT_NE(kernels_for_hopper(case_named(name).graph()).find("recurrence"), std::string::npos) << name;
}

TEST(SequenceFirstAttention, NeedsNoCopyAndNoSeparateAdd) {
  const Case& tested = case_named("sequence_first_attention");
  const cuda::Schedule schedule =
      schedule_for(tested.graph(), cuda::named_target("sm_90"), tested.options(Precision::Fp16));
  std::string operations;
  for (const cuda::Job& job : schedule.jobs) operations += job.layer.operation + " ";
  EXPECT_EQ(operations, "Pointwise MatMul Attention MatMul ");
}

}  // namespace
}  // namespace pumice::test
