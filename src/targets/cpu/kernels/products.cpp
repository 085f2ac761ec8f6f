// Conv and MatMul.
#include <fmt/core.h>

#include <algorithm>

#include "targets/cpu/kernels/filter_product.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/kernels/matrix_stack.h"
#include "targets/cpu/loops/parallel.h"
#include "targets/cpu/rules.h"

namespace pumice::cpu {
namespace {

/// Runs the node as plain loops, unless it is a product that oneDNN takes.
bool falls_back_to_loops(KernelBuilder& k, int spatial_axes) {
  const std::vector<View>& inputs = k.site().inputs;
  const DataType type = inputs[0].computed_as();
  if (type != DataType::Float32) {
    k.record(kDirectKernelRule.declined(
        fmt::format("oneDNN does not multiply {}, so plain loops do", name_of(type)),
        "cast the operands to float32, if that is exact enough"));
  } else if (spatial_axes < 1 || spatial_axes > 3) {
    k.record(
        kDirectKernelRule.declined(fmt::format("oneDNN takes 1 to 3 spatial axes, not {}", spatial_axes)));
  } else if (inputs[0].count() != 0 && inputs[1].count() != 0) {
    return false;
  }
  add_general_loops(k);
  return true;
}

bool has_quantized_factors(const KernelBuilder& k) {
  return k.site().inputs[0].quantization && k.site().inputs[1].quantization;
}

void add_filter_product(KernelBuilder& k, const FilterProduct& product) {
  if (!has_quantized_factors(k) || !add_int8_product(k, product)) add_float_product(k, product);
}

void add_linear_layer(KernelBuilder& k, const MatMul& op) {
  View data = k.input(0);
  const std::int64_t depth = data.sizes.back(), rows = data.count() / depth;
  if (!data.reshaped({rows, depth})) {
    k.note_layout_copy(data, row_major(data.rank()), "the input");
    View dense = k.temporary(data.element, data.sizes, row_major(data.rank()));
    dense.quantization = data.quantization;
    k.copy(data, dense);
    data = dense;
  }
  data = data.reshaped({1, rows, depth})->transposed({0, 2, 1});
  const int rank = k.output().rank();
  const onednn::Geometry geometry{data.sizes, {1, k.output().sizes.back(), rows}, {1}, {1}, {1}, {0}, {0}};
  add_filter_product(k, {geometry, data, row_major(rank), rank - 1, 1, op.epilogue});
}

void add_stacked_product(KernelBuilder& k, const MatMul& op) {
  k.set_name("oneDNN sgemm");
  if (has_quantized_factors(k)) {
    k.record(kInt8Rule.declined(
        "the product is computed in FP32, because its weights are not one constant matrix"));
    k.set_precision("fp32");
  }
  const MatrixStack a = readable_stack(k, k.input(0)), b = readable_stack(k, k.input(1));
  const bool is_plain = op.epilogue.empty() && has_zero_bias(k);
  const std::optional<MatrixStack> direct = is_plain ? writable_stack(k) : std::nullopt;
  const MatrixStack sums =
      direct ? *direct : *MatrixStack::of(place_for_sums(k, row_major(k.output().rank())));
  const onednn::ProductSize size{a.view.sizes.end()[-2], b.view.sizes.back(), a.view.sizes.back()};
  k.then([=, count = sums.view.count() / (size.rows * size.columns)] {
    const auto multiply = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        onednn::multiply(a.matrix(i), b.matrix(i), size, 1, sums.start(i), sums.pitch);
    };
    // With few matrices, the threads share out each one.
    if (count < 2 * ThreadCount::current()) return multiply(0, count);
    parallel_for(count, size.rows * size.columns * size.depth, multiply);
  });
  if (direct) return;
  k.finish_with(op.epilogue, {sums.view, k.input(2)}, [](ExprBuilder& e, int extra) {
    return e.operand(extra, DataType::Float32) + e.operand(extra + 1, DataType::Float32);
  });
}

}  // namespace

void add_kernel(KernelBuilder& k, const Conv& op) {
  if (falls_back_to_loops(k, static_cast<int>(op.window.strides.size()))) return;
  const View data = k.input(0);
  const Ints& weights = k.site().inputs[1].sizes;
  const onednn::Geometry geometry{data.sizes,
                                  k.output().sizes,
                                  {weights.begin() + 2, weights.end()},
                                  op.window.strides,
                                  op.window.dilations,
                                  k.evaluate(op.window.pads_begin),
                                  k.evaluate(op.window.pads_end),
                                  op.groups};
  add_filter_product(k, {geometry, data, channels_last(data.rank()), 1, 0, op.epilogue});
}

void add_kernel(KernelBuilder& k, const MatMul& op) {
  if (falls_back_to_loops(k, 1)) return;
  const Tensor* weights = k.constant_input(1);
  weights != nullptr && weights->rank() == 2 ? add_linear_layer(k, op) : add_stacked_product(k, op);
}

}  // namespace pumice::cpu
