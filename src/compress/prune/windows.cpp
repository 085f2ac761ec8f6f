#include "compress/prune/windows.h"

#include <algorithm>

#include "onnx/auto_pad.h"

namespace pumice::pruning {

Windows::Windows(const WeightLayer& layer, const Tensors& tensors)
    : is_transposed_(layer.node->is("ConvTranspose")) {
  const OnnxNode& node = *layer.node;
  if (!node.is("Conv") && !is_transposed_) return;
  const Ints &in = tensors.shape(node.input(0)), &out = tensors.shape(node.output());
  const std::size_t axes = in.size() - 2;
  const Ints strides = node.integers("strides", Ints(axes, 1)),
             dilations = node.integers("dilations", Ints(axes, 1));
  const Ints pads = node.integers("pads", Ints(axes, 0)),
             extra = node.integers("output_padding", Ints(axes, 0));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  for (std::size_t i = 0; i < axes; ++i) {
    Axis axis{in[i + 2], out[i + 2], layer.weights.shape()[i + 2], strides[i], dilations[i], pads[i]};
    if (auto_pad == "VALID") axis.pad = 0;
    if (auto_pad.starts_with("SAME") || node.has("output_shape")) {
      const std::int64_t coarse = is_transposed_ ? axis.in : axis.out,
                         fine = is_transposed_ ? axis.out : axis.in;
      const Dim total = onnx::covered_by(coarse, axis.filter, axis.stride, axis.dilation) + extra[i] - fine;
      axis.pad = onnx::padding_before(std::max<std::int64_t>(total.value(), 0), auto_pad).value();
    }
    axes_.insert(axes_.begin(), axis);
    input_size *= axis.in;
    output_size *= axis.out;
  }
}

std::int64_t Windows::offset(std::int64_t position, std::int64_t tap) const {
  std::int64_t found = 0, stride = 1;
  for (const Axis& axis : axes_) {
    const std::int64_t place = position % axis.out, shift = tap % axis.filter * axis.dilation - axis.pad;
    if (is_transposed_ && (place - shift) % axis.stride != 0) return -1;
    const std::int64_t at = is_transposed_ ? (place - shift) / axis.stride : place * axis.stride + shift;
    if (at < 0 || at >= axis.in) return -1;
    found += at * stride;
    stride *= axis.in;
    position /= axis.out;
    tap /= axis.filter;
  }
  return found;
}

}  // namespace pumice::pruning
