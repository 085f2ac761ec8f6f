// What hardware would choke on. The firmware checks almost none of it: an oversize value spills into the next
// register field, and a wrong dependency count hangs or races without a word.
#pragma once

#include <string>
#include <vector>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

enum class FaultKind : std::uint8_t {
  Feature,      ///< This configuration lacks the engine, the precision or the mode.
  FieldWidth,   ///< A number is outside its register's range.
  Shape,        ///< Sizes contradict each other.
  Banks,        ///< The convolution buffer is too small, or wrongly shared out.
  Address,      ///< An access leaves its memory.
  Alignment,    ///< A base or a stride is off its boundary.
  Hang,         ///< An operation never starts.
  Race,         ///< The result depends on timing.
  Unsimulated,  ///< Hardware takes it, but the simulator does not.
};
/// "field-width".
std::string_view name_of(FaultKind kind);

struct Fault {
  FaultKind kind = FaultKind::Shape;
  /// Otherwise it is a doubt, and the loadable is still simulated.
  bool is_fatal = true;
  /// -1 where it concerns no one task or operation.
  Field task = -1, operation = -1;
  /// Whole, with its place: "task 0, operation 3 (CONV): data_bank is 2, but the input takes 5 banks".
  std::string text;
};

/// Pumice's own loadables have no fault of either weight.
std::vector<Fault> check_loadable(const Loadable& loadable, const Hardware& hardware);

}  // namespace pumice::nvdla
