// Finds the jobs that each job needs, by watching which values a node's lowering reads and defines.
#pragma once

#include <set>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace pumice::cuda {

class JobOrder {
 public:
  explicit JobOrder(int value_count) : makers_(value_count) {}

  void reads(ValueId value) { needed_.insert(makers_of(value).begin(), makers_of(value).end()); }
  void reads_result_of(int job) { needed_.insert(job); }
  void defines(ValueId value) { defined_.push_back(value); }
  /// Gives the jobs that it needs. The jobs of one node follow one another.
  std::set<int> add_job(int job) { return std::exchange(needed_, {job}); }

  /// What the node defined is whole once its last job has ended. A view has no job, and is whole when its
  /// source is.
  void end_node() {
    for (const ValueId value : std::exchange(defined_, {}))
      makers_of(value).insert(needed_.begin(), needed_.end());
    needed_.clear();
  }

 private:
  std::set<int>& makers_of(ValueId value) { return makers_[static_cast<int>(value)]; }

  std::vector<std::set<int>> makers_;
  std::set<int> needed_;
  std::vector<ValueId> defined_;
};

}  // namespace pumice::cuda
