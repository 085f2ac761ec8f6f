// A depthwise convolution of a width that is not known to work -> several of widths that are, and a Concat.
#include <algorithm>

#include "base/reversed.h"
#include "base/text.h"
#include "dla_prepare/rewrites.h"
#include "dla_prepare/split_groups.h"

namespace pumice::prepare {
namespace {

/// Nothing narrower was tried.
constexpr std::int64_t kNarrowestGoodWidth = 4;

Ints good_widths(std::int64_t channels) {
  const std::int64_t least = dla::kGoodDepthwiseWidths.front();
  Ints widths;
  for (const std::int64_t width :
       reversed(Ints(dla::kGoodDepthwiseWidths.begin(), dla::kGoodDepthwiseWidths.end())))
    for (; channels == width || channels >= width + kNarrowestGoodWidth; channels -= width)
      widths.push_back(width);
  if (channels > least) {
    widths.push_back(least / 2);
    channels -= least / 2;
  }
  if (channels > 0) widths.push_back(channels);
  return widths;
}

Outcome split_depthwise(Preparation& p, const EditNode& node) {
  const std::optional<Convolution> conv = p.is_suspect(node) ? read_convolution(p, node) : std::nullopt;
  if (!conv || !conv->is_depthwise() || dla::is_good_depthwise_width(conv->channels())) return std::nullopt;
  const Ints widths = good_widths(conv->channels());
  split_groups(p, node, *conv, widths);
  std::vector<std::string> texts;
  for (const std::int64_t width : widths) texts.push_back(std::to_string(width));
  return "its " + std::to_string(conv->channels()) + " channels are split into " + join(texts, " + ");
}

}  // namespace

void split_groups(Preparation& p, const EditNode& node, const Convolution& conv, const Ints& counts) {
  Replacement r(p, node);
  const std::int64_t depth = conv.shape[1], filters = conv.filters() / conv.groups;
  std::vector<std::string> results;
  std::int64_t first = 0;
  for (const std::int64_t count : counts) {
    Convolution part = conv.with_filters(counting_from(first * filters, count * filters));
    part.groups = count;
    results.push_back(
        add_convolution(r, r.slice(node.input(0), {1}, {first * depth}, {(first + count) * depth}), part));
    first += count;
  }
  p.parts.insert(results.begin(), results.end());
  r.finish(r.add("Concat", results, {{"axis", 1}}));
}

const DlaRewrite kSplitDepthwise{{"prepare-depthwise",
                                  "On Xavier, a depthwise convolution of a width that has failed, or has not "
                                  "been tried, is split into widths that "
                                  "are known to work: 4 to 64, 128, 256 and 512."},
                                 split_depthwise};

}  // namespace pumice::prepare
