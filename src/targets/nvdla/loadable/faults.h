// The parts of check_loadable.
#pragma once

#include <fmt/core.h>

#include "targets/nvdla/loadable/check.h"
#include "targets/nvdla/loadable/geometry.h"

namespace pumice::nvdla::checks {

constexpr Field kMaxCubeSide = 8192;
/// What one run may allocate, so that a damaged size cannot exhaust the machine.
constexpr Field kMaxSimulatedBytes = Field{2} << 30;

/// Collects faults, each with the place that was last named.
class Faults {
 public:
  explicit Faults(const Hardware& hardware) : hardware(hardware) {}

  void at(Field task, Field operation = -1, std::string_view engine = "");
  void at_task() { at(task_); }
  void at_operation(const DlaTask& task, Field index) {
    at(task_, index, name_of(task.operations[index].engine()));
  }

  template <class... Facts>
  void fatal(FaultKind kind, fmt::format_string<const Facts&...> text, const Facts&... facts) {
    add(kind, true, text, fmt::make_format_args(facts...));
  }
  template <class... Facts>
  void doubt(FaultKind kind, fmt::format_string<const Facts&...> text, const Facts&... facts) {
    add(kind, false, text, fmt::make_format_args(facts...));
  }

  void range(std::string_view name, Field value, Field least, Field most);
  /// A fault of shape unless `name` is `wanted`, which `source` explains.
  void equal(std::string_view name, Field value, Field wanted, std::string_view source);
  void precision(Precision precision);
  /// That its sides fit their registers.
  void sides(std::string_view name, const Cube& cube);
  /// That it is in memory.
  void not_wire(std::string_view name, Port port);
  void convertor(std::string_view name, const Convertor& convertor, Field most_truncate = 63);

  /// Checks that build on others compare this before and after.
  Field fatal_count() const { return fatal_count_; }
  std::vector<Fault> take() { return std::move(faults_); }

  const Hardware& hardware;

 private:
  void add(FaultKind kind, bool is_fatal, fmt::string_view text, fmt::format_args facts);

  std::vector<Fault> faults_;
  Field task_ = -1, operation_ = -1, fatal_count_ = 0;
  std::string_view engine_;
};

void check_fields(Faults& faults, const Conv& conv);
/// `before` is the last convolution, or null.
void check_reuse(Faults& faults, const Conv* before, const Conv& conv);
void check_fields(Faults& faults, const Sdp& sdp, const DlaTask& task);
void check_fields(Faults& faults, const Pdp& pdp);
void check_fields(Faults& faults, const Cdp& cdp, const DlaTask& task);
void check_fields(Faults& faults, const Rubik& rubik);
void check_fields(Faults& faults, const Bdma& bdma);
void check_fields(Faults& faults, const HostOperation& operation);

}  // namespace pumice::nvdla::checks
