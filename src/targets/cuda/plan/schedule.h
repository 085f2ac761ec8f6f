// A graph lowered for the GPU, before its kernels are chosen: jobs, each with its candidates, in steps.
#pragma once

#include <set>

#include "ir/graph.h"
#include "pumice/options.h"
#include "targets/cuda/codegen/kernel_writer.h"
#include "targets/cuda/target.h"

namespace pumice::cuda {

/// One kernel launch, and one layer of the report.
struct Job {
  Layer layer;
  std::vector<Candidate> candidates;
  /// The earlier jobs whose results it reads. This holds only in a schedule with no control flow.
  std::set<int> needs;
  /// Of the candidate that was chosen.
  KernelCall call;

  void choose(const Candidate& candidate, Storage& storage);
};

struct Schedule {
  Storage storage;
  std::vector<Job> jobs;
  /// A Launch here has only its `layer`, which is its job.
  std::vector<Step> steps;
  std::vector<Binding> inputs, outputs;
  /// About nodes that cost no job.
  std::vector<Decision> decisions;
  /// The outermost graph's values that reach memory, by LayerTensor::name.
  std::vector<std::pair<std::string, View>> activations;
};

/// Fuses a simplified graph, assigns its precision, lays out its values and lists the kernels for each node.
Schedule make_schedule(Graph graph, const Target& target, const BuildOptions& options);

}  // namespace pumice::cuda
