// Python's keywords reach the same code as the command line's flags, so the two cannot disagree.
#pragma once

#include "cli/flags.h"
#include "common.h"

namespace pumice::python {

/// From what pumice._options makes.
cli::BuildFlags build_flags_from(const nb::dict& flags);
cli::ImageFlags image_flags_from(const nb::dict& flags);

/// It calls `listener` unless that is None, and honours Ctrl-C. The caller keeps `listener` alive.
Progress progress_to(nb::handle listener);

/// How many there are, and a function from an index to arrays by name.
using GivenSamples = std::pair<std::int64_t, nb::handle>;
Samples samples_from(const GivenSamples& given);

/// Leaves `field` as it is where there is no such key.
template <class Field>
void take(const nb::dict& given, const char* key, Field& field) {
  if (given.contains(key)) field = nb::cast<Field>(given[key]);
}

}  // namespace pumice::python
