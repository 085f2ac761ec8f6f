// Products whose operands are both computed: MatMul, and the two of Attention.
#include "base/errors.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/plan/lowering.h"

namespace pumice::cuda {
namespace {

/// The largest head whose sums fit the registers of kernels/sm80/attention.cuh.
constexpr std::int64_t kLargestTensorCoreHead = 128;

bool is_stored_as_half(const View& view) { return view.type.element == DataType::Float16; }

/// Broadcast over the leading axes of `result`.
View batched_like(const View& view, const Shape& result) {
  Shape shape(result.begin(), result.end() - 2);
  shape.insert(shape.end(), view.type.shape.end() - 2, view.type.shape.end());
  return broadcast(view, shape);
}

double tensor_core_efficiency(const Target& target) { return 0.3 * target.tensor_rate / target.fp32_rate; }

}  // namespace

void lower_batched_matmul(Lowering& lowering, const Node& node) {
  const Shape& shape = lowering.graph().type(node.output()).shape;
  const int last = static_cast<int>(shape.size()) - 1;
  const MatrixView a(batched_like(lowering.view(node.inputs[0]), shape), last);
  const MatrixView b(batched_like(lowering.view(node.inputs[1]), shape), last - 1);
  const bool is_half = is_stored_as_half(a.view) && is_stored_as_half(b.view);
  const bool is_tf32 = !is_half && lowering.precision_of(node) == Precision::Tf32 &&
                       lowering.target().has_ampere_instructions();
  const Dim down = ceil_div(shape[last - 1], Dim(64)), across = ceil_div(shape[last], Dim(64));

  KernelWriter writer(lowering.storage(), "sm80/batched_matmul.cuh");
  writer.alias("Element", is_half ? "Half" : "float");
  writer.constant("kTensorCores", is_half || is_tf32 ? 1 : 0);
  writer.constant("kADownFirst", a.view.strides[last] == Dim(1) ? 0 : 1);
  writer.constant("kBDownFirst", b.view.strides[last - 1] == Dim(1) ? 0 : 1);
  writer.integer("rows", shape[last - 1]);
  writer.integer("columns", shape[last]);
  writer.integer("depth", a.columns());
  writer.divisor("tiles_down", down);
  writer.divisor("tiles_across", across);
  write_reader(writer, "a", a, is_half ? 8 : 4);
  write_reader(writer, "b", b, is_half ? 8 : 4);
  write_reader(writer, "bias", {broadcast(lowering.view(node.inputs[2]), {shape[last]}), 0}, 2);
  write_writer(writer, "y", {lowering.write(node.output(), Layout::row_major(last + 1)), last}, 2);

  Layer layer = lowering.layer_of(node);
  layer.precision = is_half ? "fp16" : is_tf32 ? "tf32" : "fp32";
  constexpr int kTileBytes = 64 * (128 + kVectorBytes);
  const Grid grid{product(std::span(shape).first(last - 1)) * down * across, 128, 2 * kTileBytes, 2};
  lowering.add_kernel(std::move(layer), is_half || is_tf32 ? "mma.sync batched 64x64" : "fma batched 64x64",
                      writer.finish("  sm80::multiply_batches(p);", grid),
                      is_half || is_tf32 ? tensor_core_efficiency(lowering.target()) : 0.4);
}

void lower_attention(Lowering& lowering, const Node& node) {
  const Shape& shape = lowering.graph().type(node.output()).shape;
  auto rows_of = [&](int input) {
    return MatrixView(batched_like(lowering.view(node.inputs[input]), shape), 3);
  };
  const MatrixView q = rows_of(0), k = rows_of(1), v = rows_of(2);
  const Dim &queries = shape[2], &keys = k.view.type.shape[2];
  const std::int64_t key_size = q.columns().value(), value_size = v.columns().value();
  const bool asks_for_half = lowering.precision_of(node) >= Precision::Fp16 || is_stored_as_half(q.view);
  const bool on_tensor_cores =
      asks_for_half &&
      (is_stored_as_half(q.view) || is_stored_as_half(k.view) || is_stored_as_half(v.view)) && key_size > 0 &&
      std::max(key_size, value_size) <= kLargestTensorCoreHead;
  const int lanes = on_tensor_cores ? 8 : 4;

  KernelWriter writer(lowering.storage(), on_tensor_cores ? "sm80/attention.cuh" : "generic/attention.cuh");
  writer.constant("kLanes", lanes);
  writer.constant("kKeySize", key_size);
  writer.constant("kValueSize", value_size);
  writer.constant("kMasked", node.inputs.size() > 3 ? 1 : 0);
  writer.real("scale", node.as<Attention>()->scale);
  writer.integer("keys", keys);
  write_reader(writer, "q", q, lanes);
  write_reader(writer, "k", k, lanes);
  write_reader(writer, "v", v, lanes);
  if (node.inputs.size() > 3)
    write_reader(writer, "mask",
                 {broadcast(lowering.view(node.inputs[3]), {shape[0], shape[1], queries, keys}), 3});
  // The heads of one query lie side by side, as the projection that follows reads them.
  write_writer(writer, "y", {lowering.write(node.output(), {{0, 2, 1, 3}}), 3}, 2);

  Layer layer = lowering.layer_of(node);
  layer.precision = on_tensor_cores ? "fp16" : "fp32";
  if (!on_tensor_cores) {
    writer.integer("rows", q.rows());
    writer.divisor("queries", queries);
    return lowering.add_kernel(std::move(layer), "fma attention",
                               writer.finish("  attend(p);", {ceil_div(q.rows(), Dim(4)), 128, 0, 1}));
  }
  const Dim query_tiles = ceil_div(queries, Dim(64));
  writer.integer("queries", queries);
  writer.divisor("query_tiles", query_tiles);
  const auto shared = static_cast<int>(64 * (2 * round_up(key_size, 16) + 2 * round_up(value_size, 16) + 32));
  const int resident = std::max(key_size, value_size) <= 64 && node.inputs.size() == 3 ? 3 : 1;
  lowering.add_kernel(
      std::move(layer), "mma.sync attention 64x64",
      writer.finish("  sm80::attend(p);", {shape[0] * shape[1] * query_tiles, 128, shared, resident}),
      tensor_core_efficiency(lowering.target()));
}

}  // namespace pumice::cuda
