// What a Checked term guards, so that a run that fails it can say what went wrong.
#pragma once

#include <string>

#include "ir/expr.h"
#include "ir/expr_builder.h"
#include "pumice/error.h"

namespace pumice {

/// A Checked term's `index`. Engines store it by number: add to the end.
enum class RunCheck : std::uint8_t { Index, SizesAgree, SizeInRange, WholeSlice, BuiltBranch, KeptAxis };

/// `value`, in a run that fails wherever `holds` is false.
Scalar checked(Scalar value, Scalar holds, RunCheck check);

[[noreturn]] void run_check_failed(RunCheck check, const std::string& layer);

/// A run has met a size from data that its engine has no room for, though another build could have.
class OutOfRoom : public Error {
 public:
  OutOfRoom(const Symbol& symbol, std::int64_t size);

  /// The symbol's name, as BuildOptions::max_shapes takes it.
  std::string name;
  std::int64_t needed;
};

/// Whether it has the form of such a name, as "Range_7.size" has, rather than that of an input.
bool is_name_of_room(std::string_view name);

/// Fails the run unless a symbol that comes from data can take this value.
void check_size_from_data(const Symbol& symbol, std::int64_t size);

/// It is true of any tensor that holds no floats.
bool is_all_finite(const Tensor& values);

/// A layer with a decision of this rule may give infinities and NaNs that are no FP16 overflow.
constexpr std::string_view kOwnInfinitiesRule = "fp16-own-infinities";
/// One with a decision of this rule may give only such NaNs.
constexpr std::string_view kOwnNansRule = "fp16-own-nans";
/// One with a decision of this rule gives NaN for an infinite sum, where its function would hide that.
constexpr std::string_view kShownInfinitiesRule = "fp16-shown-infinities";

/// The zero by which such a layer turns an infinity into a NaN. A GPU makes it a tiny positive number instead
/// for a run whose infinities are real, which leaves every number as it is.
inline Term showing_zero() { return {.op = ScalarOp::Constant, .index = 1}; }

}  // namespace pumice
