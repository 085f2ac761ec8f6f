// Scalar expressions, and the elements that they read and write, as CUDA C++.
#pragma once

#include <span>
#include <string>

#include "ir/expr.h"
#include "targets/cuda/codegen/kernel_writer.h"

namespace pumice::cuda {

/// Exact, NaN and the infinities too.
std::string float_literal(float value);

/// A Constant, a Size, or an operation on `args`. The caller writes Checked and the leaves that read data.
std::string term_code(KernelWriter& writer, const Term& term, std::span<const std::string> args);

/// The same, within an expression that is smooth and whose result is stored in 16 bits or fewer.
std::string rounded_term_code(KernelWriter& writer, const Term& term, std::span<const std::string> args);

/// Adds a member `float name(float)`, for an expression that reads only the accumulator, or is empty.
void write_function(KernelWriter& writer, std::string_view name, const Expr& expr);

/// "Sum<float>": a type of kernels/generic/reductions.cuh.
std::string reducer_code(Reducer reducer, DataType type);

/// Lane `lane` of the Packed `packed`, which is stored as `type`, as a primitive sees it.
std::string decode_code(const Type& type, std::string_view packed, std::string_view lane);
/// The Packed that stores the array `values` as `type`. It may change `values`, so it is a statement, and
/// declares `result`.
std::string encode_code(const Type& type, std::string_view values, std::string_view result);

/// "a * 64 + b": the sum of coordinates times strides, in the type `index`.
std::string offset_code(KernelWriter& writer, std::string_view index,
                        std::span<const std::string> coordinates, const Shape& strides);

/// Declares `names`, the coordinates of `linear` within `sizes`, the last of which varies fastest.
std::string unravel_code(KernelWriter& writer, std::string_view linear, bool is_wide,
                         std::span<const std::string> names, const Shape& sizes);

/// "int", unless an offset into one of the views may need "i64".
std::string_view index_type(const Storage& storage, std::span<const View> views);

}  // namespace pumice::cuda
