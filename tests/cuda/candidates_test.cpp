// The tuner may choose any candidate, so each must be right.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "cuda/awkward_layers.h"
#include "cuda/emulator.h"
#include "cuda/gpu_bench.h"
#include "reference/interpreter.h"

namespace pumice::test {
namespace {

/// The target, the precision, the index of the layer, and which share of its candidates.
using CandidateTrial = std::tuple<std::string, Precision, std::size_t, std::size_t>;

/// A layer has hundreds of candidates, so they are shared among tests that can run side by side.
constexpr std::size_t kShares = 7;

std::size_t job_of_layer(const cuda::Schedule& schedule) {
  const auto is_layer = [](const cuda::Job& job) {
    return job.candidates.size() > 1 && job.layer.name.find("conv1") != std::string::npos;
  };
  const auto found = std::find_if(schedule.jobs.begin(), schedule.jobs.end(), is_layer);
  return found == schedule.jobs.end() ? schedule.jobs.size() : found - schedule.jobs.begin();
}

/// The planner may find a fusion slower on so small a layer, and its kernels must be tested all the same.
cuda::Schedule schedule_of_layer(const AwkwardLayer& layer, const Graph& graph, const cuda::Target& target,
                                 const BuildOptions& options) {
  const bool is_fused = layer.is_region() && target.has(cuda::kWarpgroups) &&
                        (options.precision == Precision::Fp16 || options.precision == Precision::Int8);
  return is_fused ? schedule_with_widest_fusion(graph, target, options)
                  : schedule_for(graph, target, options);
}

TEST(AwkwardRegions, AreOneJobOnHopper) {
  for (const AwkwardLayer& layer : awkward_layers()) {
    if (!layer.is_region()) continue;
    using enum AwkwardLayer::Ending;
    const std::string last = layer.ending == Pool         ? "pool"
                             : layer.ending == Chain      ? "conv2"
                             : layer.ending == Bottleneck ? "conv3"
                                                          : "conv4";
    for (const Precision precision : {Precision::Fp16, Precision::Int8}) {
      const Case tested = awkward_case(layer, precision, true);
      const cuda::Schedule schedule =
          schedule_of_layer(layer, tested.graph(), cuda::named_target("sm_90"), tested.options(precision));
      const Layer& fused = schedule.jobs.at(job_of_layer(schedule)).layer;
      EXPECT_NE(fused.name.find(last), std::string::npos) << layer.name << ": " << fused.name;
      if (layer.ending == Chain) {
        EXPECT_NE(fused.kernel.find("chained"), std::string::npos) << fused.kernel;
      }
    }
  }
}

/// The weights are 2:4 where they can be, so that there are both sparse and dense candidates.
void check_candidates(const TestGpu& gpu, const AwkwardLayer& layer, Precision precision, std::size_t first,
                      std::size_t step) {
  const Case tested = awkward_case(layer, precision, true);
  BuildOptions options = tested.options(precision);
  options.check_bounds = true;
  const Graph graph = tested.graph();
  const Tensors inputs = random_inputs(graph), expected = reference::run(graph, inputs);
  cuda::Schedule schedule = schedule_of_layer(layer, graph, gpu.target, options);
  const std::size_t index = job_of_layer(schedule);
  ASSERT_LT(index, schedule.jobs.size());
  cuda::Job& job = schedule.jobs[index];

  Tensors earlier;
  for (std::size_t i = first % job.candidates.size(); i < job.candidates.size(); i += step) {
    job.choose(job.candidates[i], schedule.storage);
    const Tensors actual = gpu.run(schedule, options, {inputs}).at(0);
    auto same_bits = [](const Tensor& a, const Tensor& b) { return a.bytes().text() == b.bytes().text(); };
    if (std::equal(actual.begin(), actual.end(), earlier.begin(), earlier.end(), same_bits)) continue;
    EXPECT_TRUE(tested.check(graph, precision, actual, expected)) << job.layer.kernel;
    // Integer sums are exact, so sparse or dense, and however they are tiled, the bits are the same.
    if (precision == Precision::Int8 && !earlier.empty()) {
      EXPECT_TRUE(is_equal(actual[0], earlier[0])) << job.layer.kernel;
    }
    earlier = actual;
  }
}

class EveryCandidate : public testing::TestWithParam<CandidateTrial> {};

TEST_P(EveryCandidate, MatchesTheReference) {
  const auto& [target, precision, layer, share] = GetParam();
  const std::optional<TestGpu> gpu = TestGpu::real(target == "native" ? "" : target);
  if (!gpu) GTEST_SKIP() << "no GPU that runs " << target;
  const bool is_large =
      element_count(awkward_layers()[layer].input) > 1'000'000 && !awkward_layers()[layer].is_region();
  check_candidates(*gpu, awkward_layers()[layer], precision, (layer + share) % kShares,
                   kShares * (is_large ? 3 : 1));
}

std::string candidate_trial_name(const testing::TestParamInfo<CandidateTrial>& trial) {
  const auto& [target, precision, layer, share] = trial.param;
  return fmt::format("{}_{}_{}_{}", target, name_of(precision), awkward_layers()[layer].name, share);
}

const auto kEveryPrecision =
    testing::Values(Precision::Fp32, Precision::Tf32, Precision::Fp16, Precision::Int8);
const auto kFirstShare = testing::Values(std::size_t{0});
const auto kEveryLayer = testing::Range<std::size_t>(0, awkward_layers().size());

INSTANTIATE_TEST_SUITE_P(Gpu, EveryCandidate,
                         testing::Combine(testing::Values("native"), kEveryPrecision, kEveryLayer,
                                          testing::Range<std::size_t>(0, kShares)),
                         candidate_trial_name);
// These differ from FP16 and INT8 in little but an instruction's name.
INSTANTIATE_TEST_SUITE_P(GpuInOtherFloats, EveryCandidate,
                         testing::Combine(testing::Values("native"),
                                          testing::Values(Precision::Bf16, Precision::Fp8), kEveryLayer,
                                          kFirstShare),
                         candidate_trial_name);
// Other targets differ from the native one in a few lines, so one share of their candidates will do.
INSTANTIATE_TEST_SUITE_P(GpuOfOtherTarget, EveryCandidate,
                         testing::Combine(testing::Values("sm_87", "sm_75"), kEveryPrecision, kEveryLayer,
                                          kFirstShare),
                         candidate_trial_name);

class SomeCandidates : public testing::TestWithParam<CandidateTrial> {};

TEST_P(SomeCandidates, MatchTheReference) {
  if (!can_compile_for_emulator()) GTEST_SKIP() << "the sources are not here";
  const auto& [target, precision, index, share] = GetParam();
  AwkwardLayer layer = awkward_layers()[index];
  if (layer.wide > 0 || layer.name == "pooled_strips") GTEST_SKIP() << "only Hopper's kernels differ for it";
  // The emulator makes a few million products a second.
  layer.input[0] = 1, layer.input[2] = std::min<std::int64_t>(layer.input[2], 9),
  layer.input[3] = std::min<std::int64_t>(layer.input[3], 7);
  if (layer.conv.groups == 1) layer.conv.filters = std::min<std::int64_t>(layer.conv.filters, 85);
  check_candidates(TestGpu::emulated(), layer, precision, 5 * index + 3 * static_cast<int>(precision), 37);
}

INSTANTIATE_TEST_SUITE_P(OnHost, SomeCandidates,
                         testing::Combine(testing::Values("emulated"),
                                          testing::Values(Precision::Fp16, Precision::Int8), kEveryLayer,
                                          kFirstShare),
                         candidate_trial_name);
INSTANTIATE_TEST_SUITE_P(OnHostInOtherFloats, SomeCandidates,
                         testing::Combine(testing::Values("emulated"),
                                          testing::Values(Precision::Bf16, Precision::Fp8),
                                          testing::Range<std::size_t>(0, awkward_layers().size(), 5),
                                          kFirstShare),
                         candidate_trial_name);

}  // namespace
}  // namespace pumice::test
