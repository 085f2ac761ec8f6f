#include "cuda/kernel_kinds.h"

#include <fmt/core.h>

#include <regex>

#include "cuda/awkward_layers.h"

namespace pumice::test {
namespace {

/// A count of 1 often leaves out a whole step, such as that of a cluster.
const std::regex kSize("[0-9]{2,}|[2-9]");
/// It changes only how many stages there are.
const std::regex kDepth(" deep");

cuda::Schedule as_planned(const KernelKind& kind, const cuda::Target& target) {
  const auto plan = kind.fuses_most ? schedule_with_widest_fusion : schedule_for;
  return plan(kind.tested.graph(), target, kind.tested.options(kind.precision));
}

}  // namespace

cuda::Schedule KernelKind::schedule(const cuda::Target& target) const {
  cuda::Schedule planned = as_planned(*this, target);
  planned.jobs.at(job).choose(planned.jobs.at(job).candidates.at(candidate), planned.storage);
  return planned;
}

std::map<std::string, KernelKind> kernel_kinds(const cuda::Target& target) {
  std::vector<KernelKind> graphs;
  for (const Case& tested : all_cases()) graphs.push_back({tested, tested.precisions.back()});
  for (const AwkwardLayer& layer : awkward_layers())
    for (const Precision precision : {Precision::Tf32, Precision::Fp16, Precision::Int8, Precision::Fp8})
      graphs.push_back({awkward_case(layer, precision, true), precision, layer.is_region()});

  std::map<std::string, KernelKind> kinds;
  for (KernelKind kind : graphs) {
    const cuda::Schedule planned = as_planned(kind, target);
    for (kind.job = 0; kind.job < planned.jobs.size(); ++kind.job) {
      const cuda::Job& job = planned.jobs[kind.job];
      for (kind.candidate = 0; kind.candidate < job.candidates.size(); ++kind.candidate) {
        const std::string label = std::regex_replace(
            std::regex_replace(job.candidates[kind.candidate].label, kSize, "N"), kDepth, "");
        kinds.emplace(fmt::format("{} in {}", label, job.layer.precision), kind);
      }
    }
  }
  return kinds;
}

}  // namespace pumice::test
