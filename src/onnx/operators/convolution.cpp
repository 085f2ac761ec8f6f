// Convolutions.
#include "base/errors.h"
#include "base/text.h"
#include "onnx/auto_pad.h"
#include "onnx/operator_table.h"
#include "onnx/operators/window.h"

namespace pumice::onnx {
namespace {

std::string_view auto_pad_of(const Call& c) {
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Ints filter_of(const Call& c, Array weights) {
  Ints filter;
  for (int axis = 2; axis < weights.rank(); ++axis) filter.push_back(weights.size(axis));
  const Ints listed = c.list("kernel_shape");
  if (!listed.empty() && listed != filter) {
    reject(fmt::format("its kernel_shape is {}, but its weights have {}", shape_text(listed),
                       shape_text(filter)));
  }
  return filter;
}

void check_channels(const Call& c, Array x, const Dim& taken) {
  if (!never_equal(x.dim(1), taken)) return;
  bad_input("shape-mismatch",
            fmt::format("its input has {} channels, but its weights are for {}",
                        printable(c.builder.text(x.dim(1))), printable(c.builder.text(taken))),
            "check the input's shape and its layout (channels come second), or export the model again");
}

Array bias_or_zeros(const Call& c, Array x, const Dim& filters) {
  if (!c.has(2)) return filled(c.builder, {filters}, 0, x.computed_as());
  // Some converters give it as [1, K, 1, 1].
  const Array bias = c.like(2, x);
  return reshape(bias, {bias.type().count()});
}

Results lower_conv(Call& c) {
  const Array x = c.numbers(0);
  const Array weights = c.of_rank(c.like(1, x), spatial_rank(x) + 2);
  const Conv conv{sliding_window(c, x, filter_of(c, weights)), c.count("group", 1)};
  check_channels(c, x, weights.dim(1) * conv.groups);
  return c.builder.add(conv, {x, weights, bias_or_zeros(c, x, weights.dim(0))});
}

Results lower_conv_transpose(Call& c) {
  const Array x = c.floats(0);
  const int axes = spatial_rank(x);
  const Array weights = c.of_rank(c.like(1, x), axes + 2);
  const Ints filter = filter_of(c, weights), extra = c.sizes("output_padding", axes, 0);
  check_channels(c, x, weights.dim(0));
  // It may list the batch and the channels too.
  const int listed = static_cast<int>(c.list("output_shape").size());
  const Ints wanted = listed == 0 ? Ints{} : c.sizes("output_shape", listed == axes + 2 ? listed : axes, 0);
  const std::string_view auto_pad = auto_pad_of(c);

  ConvTranspose op{listed_window(c, axes), c.count("group", 1)};
  Window& window = op.window;
  for (int i = 0; i < axes; ++i) {
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      const Dim full = covered_by(x.dim(i + 2), filter[i], window.strides[i], window.dilations[i]) + extra[i];
      const Dim total =
          full - (wanted.empty() ? x.dim(i + 2) * window.strides[i] : wanted[wanted.size() - axes + i]);
      window.pads_begin[i] = padding_before(c.builder.larger(total, 0), auto_pad);
      window.pads_end[i] = total - window.pads_begin[i];
    }
    window.pads_end[i] = window.pads_end[i] - extra[i];
  }
  return c.builder.add(op, {x, weights, bias_or_zeros(c, x, weights.dim(1) * op.groups)});
}

/// A depthwise convolution over the past and the present, whose end is the next call's past.
Results lower_causal_conv(Call& c) {
  const Array x = c.of_rank(c.floats(0), 3), weights = c.of_rank(c.like(1, x), 3);
  const std::int64_t dilation = c.count("dilation", 1);
  const Dim history = (weights.dim(2) - 1) * dilation;
  const Array past =
      c.has(3) ? c.like(3, x) : filled(c.builder, with_size(x.shape(), 2, history), 0, x.element());
  const Array all = concat({conform(past, with_size(x.shape(), 2, history)), x}, 2);
  const Array bias = bias_or_zeros(c, x, x.dim(1));
  const bool is_activated = c.choice("activation", {"none", "silu", "swish"}) != "none";
  if (x.dim(2) == 0) return Arrays{x, all};
  Array y = c.builder.add(Conv{{{1}, {dilation}, {0}, {0}}, x.size(1)}, {all, weights, bias});
  if (is_activated) y = unary(ScalarOp::Silu, y);
  return Arrays{y, slice_axis(all, 2, x.dim(2), history)};
}

/// Each pixel of the image sums the one block, if there is one, that each tap puts on it.
Results lower_col2im(Call& c) {
  const Shape image = c.known_dims(1), block = c.known_dims(2);
  const int axes = static_cast<int>(image.size());
  require(block.size() == image.size() && is_static(block), "image_shape and block_shape differ in length");
  check_size(static_sizes(block), 1, "its block");
  require(product(block) != 0, "its block is empty");
  const Window window = listed_window(c, axes);
  Shape places;
  for (int i = 0; i < axes; ++i) {
    const Dim padded = image[i] + window.pads_begin[i] + window.pads_end[i];
    places.push_back(floor_div(padded - dilated(block[i].value(), window.dilations[i]), window.strides[i]) +
                     1);
  }
  const Array input = c.of_rank(c.numbers(0), 3);
  const Shape planes{input.dim(0), floor_div(input.dim(1), product(block))};
  const Array columns =
      reshape(conform(input, with_size(input.shape(), 2, product(places))), planes + block + places);

  Formula f(c.builder);
  Scalars at = f.coordinates(2);
  for (int i = 0; i < axes; ++i) at.push_back(f.coordinate(2 + axes + i));
  for (int i = 0; i < axes; ++i) {
    const Scalar stride = f.integer(window.strides[i]);
    const Scalar offset =
        f.coordinate(2 + i) + f.size(window.pads_begin[i]) - at[2 + i] * f.integer(window.dilations[i]);
    at.push_back(select(equal(offset % stride, 0), offset / stride, -1));
  }
  return f.loops(planes + image, block, Reducer::Sum, f.at(columns, at));
}

}  // namespace

int spatial_rank(Array x) {
  if (x.rank() < 3)
    reject(fmt::format("its input is {}, but must have a batch, channels and space", x.text()));
  return x.rank() - 2;
}

Window listed_window(const Call& c, int spatial_axes) {
  const Shape pads = auto_pad_of(c) == "NOTSET" ? to_shape(c.sizes("pads", 2 * spatial_axes, 0))
                                                : Shape(2 * static_cast<std::size_t>(spatial_axes));
  return {c.sizes("strides", spatial_axes, 1), c.sizes("dilations", spatial_axes, 1),
          sub_shape(pads, 0, spatial_axes), sub_shape(pads, spatial_axes, 2 * spatial_axes)};
}

Window sliding_window(const Call& c, Array x, const Ints& filter) {
  Window window = listed_window(c, spatial_rank(x));
  const std::string_view auto_pad = auto_pad_of(c);
  for (int i = 0; auto_pad.starts_with("SAME") && i < spatial_rank(x); ++i) {
    const Dim total =
        c.builder.larger(same_padding(x.dim(i + 2), filter[i], window.strides[i], window.dilations[i]), 0);
    window.pads_begin[i] = padding_before(total, auto_pad);
    window.pads_end[i] = total - window.pads_begin[i];
  }
  return window;
}

Operators convolution_operators() {
  return {
      {"CausalConvWithState", 27, lower_causal_conv, OperatorKind::Product},
      {"Col2Im", 18, lower_col2im, OperatorKind::Arithmetic, {1, 2}},
      {"Conv", 1, lower_conv, OperatorKind::Product},
      {"ConvTranspose", 1, lower_conv_transpose, OperatorKind::Product},
  };
}

}  // namespace pumice::onnx
