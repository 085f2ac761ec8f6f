#include <algorithm>

#include "targets/nvdla/loadable/schedule.h"

namespace pumice::nvdla::checks {
namespace {

class RaceFinder {
 public:
  RaceFinder(Faults& faults, const DlaTask& task, const Schedule& schedule)
      : faults_(faults), task_(task), schedule_(schedule) {
    for (const Operation& operation : task.operations)
      accesses_.push_back(accesses(operation, faults.hardware));
  }

  void run() {
    Clock completed{};
    for (const Field now : schedule_.order) {
      faults_.at_operation(task_, now);
      check_within(now);
      for (const Access& access : accesses_[now]) {
        const Clock& over = (access.writes ? schedule_.before_writes : schedule_.before_reads)[now];
        for (std::size_t engine = 0; engine < kEngineCount; ++engine) {
          for (Field i = over[engine]; i < completed[engine]; ++i)
            check_pair(schedule_.chains[engine][i], access);
        }
      }
      if (steps_ > kMostSteps)
        return faults_.doubt(FaultKind::Unsimulated,
                             "from here on, too much is unordered to search it for races");
      ++completed[task_.operations[now].work.index()];
    }
  }

 private:
  /// Some hundred times what the largest networks take.
  static constexpr Field kMostSteps = 50'000'000;
  using Stretch = std::pair<Field, Field>;

  std::vector<Stretch> stretches_of(Access access) {
    if (access.line_stride <= access.line_bytes) {
      access.line_bytes += (access.lines - 1) * access.line_stride;
      access.lines = 1;
    }
    std::vector<Stretch> stretches;
    if ((steps_ += access.lines * access.surfaces * 8) > kMostSteps) return stretches;
    for (Field surface = 0; surface < access.surfaces; ++surface) {
      for (Field line = 0; line < access.lines; ++line) {
        const Field start =
            access.address.offset + surface * access.surface_stride + line * access.line_stride;
        stretches.emplace_back(start, start + access.line_bytes);
      }
    }
    if (!std::ranges::is_sorted(stretches)) std::ranges::sort(stretches);
    return stretches;
  }

  /// The first byte that both touch, or -1. Tiles and slices interleave, so their bounds do not settle it.
  Field first_shared_byte(const Access& a, const Access& b) {
    ++steps_;
    if ((!a.writes && !b.writes) || a.address.memory != b.address.memory || a.end() <= b.address.offset ||
        b.end() <= a.address.offset)
      return -1;
    const std::vector<Stretch> left = stretches_of(a), right = stretches_of(b);
    for (auto l = left.begin(), r = right.begin(); l != left.end() && r != right.end();) {
      if (l->first < r->second && r->first < l->second) return std::max(l->first, r->first);
      ++(l->second <= r->first ? l : r);
    }
    return -1;
  }

  void check_pair(Field other, const Access& access) {
    for (const Access& theirs : accesses_[other]) {
      const Field byte = first_shared_byte(access, theirs);
      if (byte < 0) continue;
      return faults_.fatal(
          FaultKind::Race,
          "its {} and the {} of operation {} share byte {} of memory {}, and no link makes it "
          "wait for that operation to complete",
          access.name, theirs.name, other, byte, access.address.memory);
    }
  }

  /// SDP reads each atom before it writes that atom.
  bool is_in_place(Field reader, const Access& read, const Access& write) const {
    return task_.operations[reader].engine() == Engine::Sdp && read.address == write.address &&
           read.line_bytes == write.line_bytes && read.surfaces == write.surfaces &&
           (read.lines == 1 || read.line_stride == write.line_stride) &&
           (read.surfaces == 1 || read.surface_stride == write.surface_stride);
  }

  void check_within(Field now) {
    // BDMA makes its transfers in turn.
    if (task_.operations[now].engine() == Engine::Bdma) return;
    for (const Access& write : accesses_[now]) {
      for (const Access& read : accesses_[now]) {
        if (!write.writes || read.writes || is_in_place(now, read, write)) continue;
        if (const Field byte = first_shared_byte(read, write); byte >= 0) {
          faults_.fatal(FaultKind::Race, "it overwrites its own {}, from byte {} of memory {}", read.name,
                        byte, read.address.memory);
        }
      }
    }
  }

  Faults& faults_;
  const DlaTask& task_;
  const Schedule& schedule_;
  std::vector<std::vector<Access>> accesses_;
  Field steps_ = 0;
};

}  // namespace

void check_races(Faults& faults, const DlaTask& task, const Schedule& schedule) {
  RaceFinder(faults, task, schedule).run();
}

}  // namespace pumice::nvdla::checks
