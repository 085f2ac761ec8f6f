#include "targets/cuda/families/product/product_input.h"

#include <cstring>

#include "base/errors.h"
#include "base/text.h"
#include "ir/expr_builder.h"
#include "ir/storage.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

const Rule kNarrowInput(
    "gpu-narrow-input",
    "An input of a few channels, such as an image, is converted so that each block of pixels that one "
    "stride covers becomes one wider pixel. Tensor cores then multiply little padding.");
const Rule kZeroPointPadding(
    "gpu-zero-point-padding",
    "A GPU's copy engines pad with the code 0. Where that is not real zero, the padding is first "
    "written out, which costs a copy.");

/// How an axis of the filter folds: `block` neighbouring positions become channels.
struct FoldedAxis {
  FilterAxis original, folded;
  std::int64_t block = 1, step = 1;
  Dim size;

  FoldedAxis(const FilterAxis& axis, const Dim& outputs, bool folds)
      : original(axis), folded{axis.taps, axis.stride, axis.dilation} {
    if (folds)
      block = std::min(axis.stride, axis.taps), step = axis.stride,
      folded = {.taps = ceil_div(axis.taps, axis.stride)};
    size = (outputs - 1) * folded.stride + (folded.taps - 1) * folded.dilation + 1;
  }
};

Bytes folded_rows(const Bytes& rows, int size, std::int64_t outputs, std::int64_t channels,
                  std::int64_t wide_channels, const FoldedAxis& y, const FoldedAxis& x) {
  Bytes folded(outputs * y.folded.taps * x.folded.taps * wide_channels * size);
  const std::byte* from = rows.data();
  for (std::int64_t output = 0; output < outputs; ++output)
    for (std::int64_t tap_y = 0; tap_y < y.original.taps; ++tap_y)
      for (std::int64_t tap_x = 0; tap_x < x.original.taps; ++tap_x, from += channels * size) {
        const std::int64_t tap = (output * y.folded.taps + tap_y / y.step) * x.folded.taps + tap_x / x.step;
        const std::int64_t channel = (tap_y % y.step * x.block + tap_x % x.step) * channels;
        std::memcpy(folded.data() + (tap * wide_channels + channel) * size, from, channels * size);
      }
  return folded;
}

Loops repacking_loops(const View& from, const Shape& shape, const FoldedAxis& y, const FoldedAxis& x) {
  const auto channels = static_cast<double>(from.type.shape[1].value());
  const auto block = static_cast<double>(y.block * x.block);
  ExprBuilder e;
  std::vector<Scalar> at = e.coordinates(4);
  Scalar down = e.integer(0), across = e.integer(0);
  if (block > 1) {
    const Scalar cell = at[1] / channels;
    down = cell / static_cast<double>(x.block), across = cell % static_cast<double>(x.block);
    // Channels past the last cell read out of range, and so are zero.
    at[1] = select(cell < block, at[1] % channels, channels);
  }
  at[2] = at[2] * static_cast<double>(y.step) + down - e.size(y.original.pad_begin);
  at[3] = at[3] * static_cast<double>(x.step) + across - e.size(x.original.pad_begin);
  return {.shape = shape, .body = e.finish(e.load(0, from.type.computed_as(), at))};
}

}  // namespace

Images images_through(Lowering& lowering, const Node& node, const Type& stored, const Layout& layout,
                      const AsImages& as_images) {
  const View& view = lowering.view(node.inputs[0]);
  if (const auto images = as_images(view); images && same_storage(view.type, stored)) return *images;
  const auto images =
      as_images(lowering.converted(node.inputs[0], stored_like(stored, view.type.shape), layout, node,
                                   fmt::format("as {}, channels last", name_of(stored.element))));
  if (!images) internal_error("a converted input is not channels last");
  return *images;
}

std::optional<Images> rows_as_images(const View& view, const Storage& storage) {
  const int last = view.rank() - 1;
  if (view.rank() <= 4) return Images::of(view, last, storage);
  const auto rows = reshaped(view, {product(std::span(view.type.shape).first(last)), view.type.shape.back()});
  return rows ? Images::of(*rows, 1, storage) : std::nullopt;
}

Images images_for(Lowering& lowering, const Node& node, int channel_axis, const Type& stored) {
  const int rank = lowering.graph().type(node.inputs[0]).rank();
  const Layout layout = channel_axis == 1 ? Layout::channels_last(rank) : Layout::row_major(rank, true);
  return images_through(lowering, node, stored, layout, [&](const View& view) -> std::optional<Images> {
    return rank <= 4 ? Images::of(view, channel_axis, lowering.storage())
                     : rows_as_images(view, lowering.storage());
  });
}

bool is_narrow_input(const ConvProblem& problem, std::int64_t channels) {
  const bool strides = problem.y.stride > 1 || problem.x.stride > 1;
  return problem.groups == 1 && problem.taps() > 1 && problem.y.dilation == 1 && problem.x.dilation == 1 &&
         (channels <= 3 || (channels == 4 && strides));
}

std::int64_t fold_filter(ConvProblem& problem, std::int64_t channels, int element_size) {
  const FoldedAxis y(problem.y, problem.out_height, true), x(problem.x, problem.out_width, true);
  const std::int64_t outputs = problem.out_channels(),
                     wide_channels = round_up(y.block * x.block * channels, kVectorBytes / element_size);
  problem.y = y.folded, problem.x = x.folded;
  problem.filter = std::make_shared<Filter>(element_size, outputs, 1, [=, filter = problem.filter] {
    return folded_rows(filter->rows(), element_size, outputs, channels, wide_channels, y, x);
  });
  return wide_channels;
}

void repack_input(Lowering& lowering, const Node& node, ValueId source, const Type& stored, bool folds,
                  ConvProblem& problem) {
  View from = lowering.view(source);
  if (from.rank() == 3)
    from.type.shape.insert(from.type.shape.begin() + 2, 1), from.strides.insert(from.strides.begin() + 2, 0);
  const FoldedAxis y(problem.y, problem.out_height, folds), x(problem.x, problem.out_width, folds);
  const int size = size_of(stored.element);
  const std::int64_t channels = from.type.shape[1].value();
  const bool adds_taps =
      y.folded.taps * y.block > y.original.taps || x.folded.taps * x.block > x.original.taps;
  if (adds_taps && is_float(stored.element) && is_float(from.type.element))
    problem.epilogue.exact = std::make_shared<PlainProduct>(problem, from);
  const std::int64_t wide_channels = folds ? fold_filter(problem, channels, size) : channels;
  const Shape shape{from.type.shape[0], wide_channels, y.size, x.size};
  const View to = lowering.storage().allocate(lowering.graph().value(node.inputs[0]).name,
                                              stored_like(stored, shape), Layout::channels_last(4));

  Layer layer = lowering.helper_layer(node, "input", from, to);
  layer.decisions.push_back(
      folds ? kNarrowInput.applied(fmt::format("its {}x{} filter on {} channels runs as {}x{} on {}",
                                               y.original.taps, x.original.taps, channels, y.folded.taps,
                                               x.folded.taps, wide_channels))
            : kZeroPointPadding.declined(
                  fmt::format("the input of {} has the zero point {}", in_quotes(node.origin.name()),
                              stored.quantization ? stored.quantization->zero_point : 0),
                  "quantize activations symmetrically"));
  lowering.add_job(std::move(layer), {loops_kernel(repacking_loops(from, shape, y, x), {from}, to,
                                                   lowering.storage(), lowering.target())});

  const auto images = Images::of(to, 1, lowering.storage());
  if (!images) internal_error("a repacked input is not channels last");
  problem.input = *images;
  problem.y = y.folded, problem.x = x.folded;
}

}  // namespace pumice::cuda
