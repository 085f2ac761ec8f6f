// A Slice, a Split, a Gather of channels or a Pad of zeros -> a convolution of zeros and ones.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"
#include "dla_prepare/zero_pad.h"

namespace pumice::prepare {
namespace {

/// A wider filter would spend most of the DLA's time on zeros.
constexpr std::int64_t kWidestSelection = 8;

/// Output pixel i is input pixel `first + i * step`.
struct PixelRun {
  std::int64_t first = 0, step = 1;
};

struct Selection {
  /// For each output channel its input channel, or -1 for zeros.
  Ints channels;
  std::array<PixelRun, 2> pixels;
};

std::optional<Convolution> selecting_convolution(const Ints& in, const Ints& out,
                                                 const Selection& selection) {
  Ints filter(2), taps(2);
  Sliding sliding;
  for (const int axis : {0, 1}) {
    const auto [first, step] = selection.pixels[axis];
    const std::int64_t size = in[2 + axis], count = out[2 + axis];
    sliding.strides[axis] = step;
    if (count > size) {
      // The DLA's padding is less than the filter, so the filter spans both borders.
      filter[axis] = count - size + 1;
      sliding.pads[axis] = sliding.pads[2 + axis] = count - size;
    } else {
      filter[axis] = std::max(first + 1, size - count * step + 1);
    }
    taps[axis] = first + sliding.pads[axis];
  }
  if (std::max(filter[0], filter[1]) > kWidestSelection ||
      in[1] * out[1] * filter[0] * filter[1] > kMostMadeWeights)
    return std::nullopt;
  Convolution conv(out[1], in[1], filter[0], filter[1]);
  static_cast<Sliding&>(conv) = sliding;
  for (std::int64_t k = 0; k < out[1]; ++k)
    if (selection.channels[k] >= 0) conv.at(k, selection.channels[k], taps[0], taps[1]) = 1;
  return conv;
}

std::optional<Selection> slice_selection(const Preparation& p, const EditNode& slice, const Ints& in,
                                         const Ints& out) {
  const std::optional<Ints> starts = p.known_list(slice, "starts", 1),
                            steps = p.known_list(slice, "steps", 4);
  const std::optional<Ints> axes = p.known_list(slice, "axes", 3);
  if (!starts || !axes || !steps) return std::nullopt;
  Selection selection{counting_from(0, in[1])};
  for (std::size_t i = 0; i < starts->size(); ++i) {
    const std::int64_t axis = axes->empty() ? static_cast<std::int64_t>(i) : ((*axes)[i] + 4) % 4;
    const std::int64_t step = steps->empty() ? 1 : (*steps)[i], start = (*starts)[i];
    const std::int64_t first =
        std::clamp<std::int64_t>(start < 0 ? start + in[axis] : start, 0, in[axis] - 1);
    if (axis != 1 && step < 0) return std::nullopt;
    if (axis >= 2) selection.pixels[axis - 2] = {first, out[axis] == 1 ? 1 : step};
    if (axis != 1) continue;
    selection.channels.clear();
    for (std::int64_t k = 0; k < out[1]; ++k) selection.channels.push_back(first + k * step);
  }
  return selection;
}

std::optional<Selection> selection_of(const Preparation& p, const EditNode& node, const Ints& in,
                                      const Ints& out) {
  if (node.is("Slice")) return slice_selection(p, node, in, out);
  if (const std::optional<Ints> pads = zero_pads(p, node)) {
    Selection selection{counting_from(-(*pads)[1], out[1]), {{{-(*pads)[2]}, {-(*pads)[3]}}}};
    for (std::int64_t& channel : selection.channels)
      channel = channel < in[1] ? std::max<std::int64_t>(channel, -1) : -1;
    return selection;
  }
  const std::optional<Tensor> indices = node.is("Gather") ? p.known(node.input(1)) : std::nullopt;
  if (!indices || (node.integer("axis", 0) + 4) % 4 != 1) return std::nullopt;
  Selection selection{to_ints(*indices)};
  for (std::int64_t& channel : selection.channels) {
    if (channel < -in[1] || channel >= in[1]) return std::nullopt;
    channel = (channel + in[1]) % in[1];
  }
  return selection;
}

Outcome split_as_convs(Preparation& p, const EditNode& split, const Ints& in) {
  if ((split.integer("axis", 0) + 4) % 4 != 1) return std::nullopt;
  Replacement r(p, split);
  std::vector<std::string> results;
  std::int64_t first = 0;
  for (const std::string& output : split.outputs) {
    if (!p.is_image(output) || p.shape(output)[1] == 0) return std::nullopt;
    const Ints& out = p.shape(output);
    const std::optional<Convolution> conv = selecting_convolution(in, out, {counting_from(first, out[1])});
    if (!conv) return p.decline(split, "its equals are Convs with too many weights");
    if (std::optional<std::string> why = conv->obstacle(in[3])) return p.decline(split, *why);
    results.push_back(add_convolution(r, split.input(0), *conv));
    first += out[1];
  }
  r.finish(results);
  p.fixed.insert(split.outputs.begin(), split.outputs.end());
  return fmt::format("it becomes {} 1x1 Convs with fixed weights", results.size());
}

Outcome selection_as_conv(Preparation& p, const EditNode& node) {
  if (!is_one_of(node, {"Slice", "Split", "Gather", "Pad"}) || !p.is_image(node.input(0)))
    return std::nullopt;
  const Ints& in = p.shape(node.input(0));
  // After a shuffle even one that the DLA has is better joined with it.
  const bool follows_shuffle = p.fixed.contains(node.input(0)) && p.is_image(node.output()) &&
                               p.shape(node.output())[2] == in[2] && p.shape(node.output())[3] == in[3];
  if (!p.falls_back(node) && !follows_shuffle) return std::nullopt;
  if (node.is("Split")) return split_as_convs(p, node, in);
  const Ints& out = p.shape(node.output());
  if (out.size() != 4 || out[0] != in[0] || element_count(out) == 0) return std::nullopt;
  const std::optional<Selection> selection = selection_of(p, node, in, out);
  if (!selection) return std::nullopt;
  const std::optional<Convolution> conv = selecting_convolution(in, out, *selection);
  if (!conv)
    return p.decline(node, "its equal is a Conv with a filter wider than 8, or with too many weights");
  return replace_by_fixed(p, node, node.input(0), *conv);
}

}  // namespace

const DlaRewrite kSelectionAsConv{{"prepare-selection",
                                   "A Slice, a Split, a Gather of channels or a Pad of zeros that the DLA "
                                   "does not take becomes a convolution with "
                                   "fixed weights."},
                                  selection_as_conv};

}  // namespace pumice::prepare
