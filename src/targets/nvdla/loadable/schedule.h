// The firmware's counting protocol, played for every timing at once.
#pragma once

#include "targets/nvdla/loadable/faults.h"

namespace pumice::nvdla::checks {

/// For each engine, how many of its operations have certainly completed.
using Clock = std::array<std::int32_t, kEngineCount>;

struct Schedule {
  Chains chains;
  /// The rest is by operation. Its place in its engine's chain:
  std::vector<std::int32_t> position;
  std::vector<Field> wire_end;
  /// What is over before it can first read, and first write.
  std::vector<Clock> before_reads, before_writes;
  /// The operations in an order in which they can complete: that of the array, where the links allow it.
  std::vector<Field> order;
};

/// Nothing if the task would hang, or its links are wrong. The operations' fields must have passed.
std::optional<Schedule> find_schedule(Faults& faults, const DlaTask& task);

/// Finds memory that two operations use with nothing to order them.
void check_races(Faults& faults, const DlaTask& task, const Schedule& schedule);

}  // namespace pumice::nvdla::checks
