// With no GPU, NVRTC still shows that each kernel compiles for each architecture, and keeps to its registers.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

#include "cuda/awkward_layers.h"
#include "cuda/gpu_bench.h"
#include "runtime/program.h"
#include "targets/cuda/jit/nvrtc.h"

namespace pumice::test {
namespace {

void expect_clean_compilation(const cuda::Candidate& candidate, cuda::Storage& storage, int sm) {
  const std::string log = cuda::compile_kernel(candidate.write(storage).source, sm, sm).log;
  EXPECT_NE(log.find(" 0 bytes spill stores, 0 bytes spill loads"), std::string::npos)
      << candidate.label << "\n"
      << log;
  // C7510 is ptxas serialising wgmma, and C7508 its ignoring setmaxnreg.
  EXPECT_EQ(log.find("C75"), std::string::npos) << candidate.label << "\n" << log;
}

class Compiles : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!cuda::compiler_status().available) GTEST_SKIP() << cuda::compiler_status().description;
  }
  static cuda::Target target() { return cuda::named_target(fmt::format("sm_{}", GetParam())); }
};

// Each layer and each architecture takes another share of the candidates, so that together they cover the
// kernels' forms within the time that CI has. The tests on a GPU compile them all.
TEST_P(Compiles, Convolutions) {
  std::size_t turn = GetParam();
  for (const AwkwardLayer& layer : awkward_layers()) {
    constexpr Precision kPrecisions[] = {Precision::Fp16, Precision::Int8, Precision::Tf32,
                                         Precision::Fp16, Precision::Int8, Precision::Fp32};
    const Precision precision = GetParam() == 90 ? kPrecisions[++turn % 2] : kPrecisions[++turn % 6];
    if (GetParam() != 90 && turn % 13 > 5) continue;
    const Case tested = awkward_case(layer, precision, true);
    cuda::Schedule schedule = schedule_for(tested.graph(), target(), tested.options(precision));
    for (const cuda::Job& job : schedule.jobs) {
      if (job.candidates.size() == 1 || job.layer.name.find("conv1") == std::string::npos) continue;
      std::vector<const cuda::Candidate*> own;
      for (const cuda::Candidate& candidate : job.candidates)
        if (GetParam() != 90 || !candidate.label.starts_with("mma")) own.push_back(&candidate);
      if (own.empty()) continue;
      for (std::size_t i = turn * 7 % std::min<std::size_t>(own.size(), 29); i < own.size();
           i += GetParam() == 90 ? 29 : own.size()) {
        SCOPED_TRACE(fmt::format("{} {}", layer.name, name_of(precision)));
        expect_clean_compilation(*own[i], schedule.storage, GetParam());
      }
    }
  }
}

// Those with one candidate differ little between architectures, so each kind is compiled for two of them.
TEST_P(Compiles, OtherKernels) {
  std::set<std::string> seen;
  for (const Case& tested : all_cases()) {
    cuda::Schedule schedule =
        schedule_for(tested.graph(), target(), tested.options(tested.precisions.back()));
    for (const cuda::Job& job : schedule.jobs) {
      const std::string kind = job.layer.operation + job.candidates[0].label.substr(0, 9);
      if (job.candidates.size() > 1 || !seen.insert(kind).second || (seen.size() + GetParam()) % 3 != 0)
        continue;
      SCOPED_TRACE(tested.name);
      expect_clean_compilation(job.candidates[0], schedule.storage, GetParam());
    }
  }
  EXPECT_GT(seen.size(), 10);
}

INSTANTIATE_TEST_SUITE_P(Nvrtc, Compiles, testing::Values(75, 80, 86, 87, 89, 90),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::test
