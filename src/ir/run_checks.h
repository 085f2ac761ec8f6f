// What a Checked term guards, so that a run that fails it can say what went wrong.
#pragma once

#include <string>

#include "ir/expr_builder.h"

namespace pumice {

/// A Checked term's `index`. Engines store it by number: add to the end.
enum class RunCheck : std::uint8_t { Index, SizesAgree, SizeInRange, WholeSlice, BuiltBranch };

/// `value`, in a run that fails wherever `holds` is false.
Scalar checked(Scalar value, Scalar holds, RunCheck check);

[[noreturn]] void run_check_failed(RunCheck check, const std::string& layer);

}  // namespace pumice
