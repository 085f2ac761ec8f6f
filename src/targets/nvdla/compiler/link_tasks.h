// Turns a sequence of operations into tasks whose engines overlap wherever no memory forbids it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

/// Where a buffer lies in the loadable's memory.
struct Placement {
  Address address;
  Field bytes = 0;
};

/// Visits each cube in memory that the operation reads or writes.
void for_each_access(Operation& operation, const std::function<void(Cube&, bool writes)>& visit);

/// The operation whose end shows that this one has ended: for a Conv, the Sdp that it feeds.
int completed_with(std::span<const Operation> operations, int index);

/// The operations' addresses name `buffers`, and their tables are among `luts`.
std::vector<Task> link_tasks(std::vector<Operation> operations, std::span<const Lut> luts,
                             std::span<const Placement> buffers);

}  // namespace pumice::nvdla
