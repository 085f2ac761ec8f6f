#include "targets/cuda/codegen/matrix_access.h"

#include <fmt/core.h>

#include "targets/cuda/codegen/scalar_code.h"

namespace pumice::cuda {
namespace {

/// Declares the pointer and `address_of_x(row, column)`, and gives the code for the stride of the columns.
std::string write_address(KernelWriter& writer, const std::string& name, const MatrixView& matrix,
                          std::string_view qualifier) {
  writer.pointer(name, fmt::format("{}{}", qualifier, device_type(matrix.view.type.element)),
                 matrix.view.place);
  std::string offset, rest = "row";
  for (int run = static_cast<int>(matrix.sizes.size()) - 1; run >= 0; --run) {
    const std::string size = fmt::format("{}_size{}", name, run),
                      stride = fmt::format("{}_stride{}", name, run);
    if (run > 0) writer.divisor(size, matrix.sizes[run]);
    if (matrix.strides[run] != Dim(0)) {
      writer.integer(stride, matrix.strides[run]);
      offset +=
          fmt::format("i64(int({})) * {} + ", run > 0 ? fmt::format("{} % {}", rest, size) : rest, stride);
    }
    rest += " / " + size;
  }
  std::string step = "1";
  if (const Dim& stride = matrix.view.strides[matrix.column_axis]; stride != Dim(1)) {
    step = name + "_column_stride";
    writer.integer(step, stride);
  }
  std::string column = "column", outer = "u32(column)";
  for (int i = 0; i < matrix.outer_column_axes; ++i) {
    const int axis = matrix.column_axis - i;
    if (i == 0) column = fmt::format("{} % {}", outer, matrix.columns().value());
    outer += fmt::format(" / {}", matrix.view.type.shape[axis].value());
    const std::string stride = fmt::format("{}_column_stride{}", name, i);
    writer.integer(stride, matrix.view.strides[axis - 1]);
    offset += fmt::format("i64({} % {}) * {} + ", outer, matrix.view.type.shape[axis - 1].value(), stride);
  }
  writer.member(fmt::format(
      "DEVICE auto* address_of_{0}(u32 row, int column) const {{ return {0} + ({1}i64({2}) * {3}); }}", name,
      offset, column, step));
  return step;
}

/// The most columns that can move at once where whole vectors cannot, as in heads that are 36 wide. It is 1
/// unless they fill a word.
int piece_lanes(const MatrixView& matrix, int lanes) {
  for (int piece = lanes / 2; piece > 1 && piece * matrix.view.element_bytes() >= 4; piece /= 2)
    if (matrix.has_vectors(piece) && matrix.columns().is_multiple_of(piece) && matrix.outer_column_axes == 0)
      return piece;
  return 1;
}

}  // namespace

MatrixView::MatrixView(View whole, int column_axis, int outer_column_axes)
    : view(std::move(whole)), column_axis(column_axis), outer_column_axes(outer_column_axes) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Dim &size = view.type.shape[axis], &stride = view.strides[axis];
    if ((axis >= column_axis - outer_column_axes && axis <= column_axis) || size == Dim(1)) continue;
    if (!sizes.empty() && strides.back() == size * stride)
      sizes.back() = sizes.back() * size, strides.back() = stride;
    else
      sizes.push_back(size), strides.push_back(stride);
  }
  if (sizes.empty()) sizes = {1}, strides = {ceil_div(columns(), Dim(kVectorBytes)) * kVectorBytes};
}

MatrixView MatrixView::column(View whole) {
  whole.type.shape.emplace_back(1);
  whole.strides.emplace_back(1);
  const int axis = whole.rank() - 1;
  return {std::move(whole), axis};
}

bool MatrixView::has_vectors(int lanes) const {
  return view.strides[column_axis] == Dim(1) &&
         view.is_vector_axis(column_axis, std::min(kVectorBytes, lanes * view.element_bytes()));
}

bool MatrixView::is_aligned_matrix() const {
  return sizes.size() == 1 && outer_column_axes == 0 && strides[0].is_static() && strides[0].value() > 0 &&
         has_vectors(kVectorBytes) && !view.watches_writes;
}

std::string watch_code(KernelWriter& writer, const View& view, std::string_view stored,
                       std::string_view count) {
  if (!view.watches_writes) return {};
  return fmt::format("\n    if (!{}.has_finite({})) {}", stored, count,
                     writer.report(OverflowSign::NotFinite));
}

void write_load(KernelWriter& writer, const std::string& name, const MatrixView& matrix, int lanes) {
  const std::string step = write_address(writer, name, matrix, "const ");
  const int piece = piece_lanes(matrix, lanes);
  const std::string load = matrix.has_vectors(lanes) ? "load(from)"
                           : piece > 1 ? fmt::format("template load_pieces<{}>(from, count)", piece)
                                       : fmt::format("gather(from, {}, count)", step);
  writer.member(
      fmt::format("DEVICE auto load_{0}(u32 row, int column, int count) const {{\n"
                  "    const auto* from = address_of_{0}(row, column);\n"
                  "    Packed<{1}, {2}> stored;\n    stored.{3};\n    return stored;\n  }}",
                  name, device_type(matrix.view.type.element), lanes, load));
}

void write_store(KernelWriter& writer, const std::string& name, const MatrixView& matrix, int lanes) {
  std::string store = fmt::format("stored.scatter(to, {}, count);", write_address(writer, name, matrix, ""));
  if (const int piece = piece_lanes(matrix, lanes); piece > 1)
    store = fmt::format("stored.template store_pieces<{}>(to, count);", piece);
  if (matrix.has_vectors(lanes))
    store = matrix.view.writable(matrix.column_axis).is_multiple_of(lanes)
                ? "stored.store(to);"
                : fmt::format("if (count >= {}) stored.store(to); else {}", lanes, store);
  writer.member(fmt::format(
      "DEVICE void store_{0}(const Packed<{1}, {2}>& stored, u32 row, int column, int count) const {{\n"
      "    auto* to = address_of_{0}(row, column);\n    {3}{4}\n  }}",
      name, device_type(matrix.view.type.element), lanes, store,
      watch_code(writer, matrix.view, "stored", "count")));
}

void write_reader(KernelWriter& writer, const std::string& name, const MatrixView& matrix, int lanes) {
  const Type& type = matrix.view.type;
  write_load(writer, name, matrix, lanes);
  // Where no vector is cut short, one that is stored as it is wanted needs no work at all.
  const bool is_whole =
      !type.quantization && (matrix.columns().is_multiple_of(lanes) || !matrix.has_vectors(lanes));
  // The kernels that could hide an infinity, which select, read one number at a time.
  const std::string watch = matrix.view.watch == OverflowWatch::Reads
                                ? "\n    if (!stored.has_finite(1)) " + writer.report(OverflowSign::NotFinite)
                                : "";
  writer.member(fmt::format(
      "DEVICE void read_{0}({1} (&values)[{2}], u32 row, int column, int count, {1} padding) const {{\n"
      "    Packed<{3}, {2}> stored;\n    if (count > 0) stored = load_{0}(row, column, count);\n"
      "    _Pragma(\"unroll\") for (int l = 0; l < {2}; ++l) values[l] = l < count ? {4} : padding;\n  }}\n"
      "  template <class T> DEVICE Packed<T, {2}> packed_{0}(u32 row, int column, int count) const {{\n"
      "    if constexpr ({5} && kSame<T, {3}>) {{\n      return count > 0 ? load_{0}(row, column, count) : "
      "Packed<T, {2}>();\n"
      "    }} else {{\n      {1} values[{2}];\n      read_{0}(values, row, column, count, 0);\n      return "
      "pack<T>(values);\n    }}\n  }}\n"
      "  DEVICE {1} {0}_at(u32 row, int column) const {{\n"
      "    const auto stored = load_if<{3}, 1>(true, address_of_{0}(row, column));{7}\n    return {6};\n  }}",
      name, device_type(type.computed_as()), lanes, device_type(type.element),
      decode_code(type, "stored", "l"), is_whole, decode_code(type, "stored", "0"), watch));
}

void write_writer(KernelWriter& writer, const std::string& name, const MatrixView& matrix, int lanes) {
  const Type& type = matrix.view.type;
  write_store(writer, name, matrix, lanes);
  std::string encode = encode_code(type, "values", "stored");
  if (matrix.view.watch == OverflowWatch::Sources)
    encode = fmt::format("if (!pack<float>(values).has_finite(count)) {}\n{}",
                         writer.report(OverflowSign::NotFinite), encode);
  writer.member(fmt::format(
      "DEVICE void write_{0}({1} (&values)[{2}], u32 row, int column, int count) const {{\n"
      "    {3}    store_{0}(stored, row, column, count);\n  }}\n"
      "  DEVICE void set_{0}(u32 row, int column, {1} number) const {{\n"
      "    constexpr int count = 1;\n    {1} values[count] = {{number}};\n    {3}    "
      "stored.store(address_of_{0}(row, column));{4}\n  }}",
      name, device_type(type.computed_as()), lanes, encode, watch_code(writer, matrix.view, "stored", "1")));
}

}  // namespace pumice::cuda
