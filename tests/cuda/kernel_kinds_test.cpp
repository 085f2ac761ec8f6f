// The quick counterpart of candidates_test.cpp.
#include "cuda/kernel_kinds.h"

#include <gtest/gtest.h>

#include "reference/interpreter.h"
#include "targets/cuda/jit/kernel_library.h"

namespace pumice::test {
namespace {

TEST(KernelKinds, ReachEveryFileOfTheLibrary) {
  const cuda::Target target = cuda::named_target("sm_90");
  std::string text;
  for (const auto& [name, kind] : kernel_kinds(target)) {
    cuda::Schedule schedule = kind.schedule(target);
    text += schedule.jobs[kind.job].candidates[kind.candidate].write(schedule.storage).source;
  }
  std::vector<cuda::KernelFile> left(cuda::kernel_library().begin(), cuda::kernel_library().end());
  const auto take_in = [&](const cuda::KernelFile& file) {
    const bool is_included = text.find(std::string("#include \"") + file.name) != std::string::npos;
    if (is_included) text += file.text;
    return is_included;
  };
  while (std::erase_if(left, take_in) > 0) {
  }
  std::vector<std::string> names;
  for (const cuda::KernelFile& file : left) names.emplace_back(file.name);
  // These check or replace other kernels, and the tests of the tuner and of NaNs reach them.
  EXPECT_EQ(names, (std::vector<std::string>{"generic/compare.cuh", "generic/plain_product.cuh"}));
}

constexpr int kKindShares = 16;

class EveryKind : public testing::TestWithParam<int> {};

TEST_P(EveryKind, MatchesTheReference) {
  const std::optional<TestGpu> gpu = TestGpu::real("");
  if (!gpu) GTEST_SKIP() << "no GPU";
  static const std::map<std::string, KernelKind> kKinds = kernel_kinds(gpu->target);
  int index = 0;
  for (const auto& [name, kind] : kKinds) {
    if (index++ % kKindShares != GetParam()) continue;
    const Graph graph = kind.tested.graph();
    const Tensors inputs = kind.tested.input_sets(graph).front();
    const Tensors actual =
        gpu->run(kind.schedule(gpu->target), kind.tested.options(kind.precision), {inputs}).at(0);
    EXPECT_TRUE(kind.tested.check(graph, kind.precision, actual, reference::run(graph, inputs)))
        << name << ", of " << kind.tested.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, EveryKind, testing::Range(0, kKindShares));

}  // namespace
}  // namespace pumice::test
