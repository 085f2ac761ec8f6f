// Reshapes and transposes that shuffle channels, or trade pixels for channels -> a convolution of zeros and
// ones. It finds what they do by putting each element's index through them.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

struct Indices {
  Ints shape, values;

  void transpose(const Ints& order) {
    Ints strides(shape.size(), 1), sizes, steps;
    for (std::size_t axis = shape.size() - 1; axis-- > 0;)
      strides[axis] = strides[axis + 1] * shape[axis + 1];
    for (const std::int64_t axis : order) {
      sizes.push_back(shape[axis]);
      steps.push_back(strides[axis]);
    }
    Ints moved(values.size());
    for (std::int64_t i = 0; i < std::ssize(moved); ++i) {
      std::int64_t rest = i, from = 0;
      for (std::size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
        from += rest % sizes[axis] * steps[axis];
      moved[i] = values[from];
    }
    values = std::move(moved);
  }

  void pass(const Preparation& p, const EditNode& node) {
    const Ints in = shape;
    const std::int64_t b = node.integer("blocksize", 1);
    if (node.is("Transpose")) {
      Ints reversed = counting_from(0, std::ssize(in));
      std::reverse(reversed.begin(), reversed.end());
      transpose(node.integers("perm", reversed));
    } else if (node.is("SpaceToDepth")) {
      shape = {in[0], in[1], in[2] / b, b, in[3] / b, b};
      transpose({0, 3, 5, 1, 2, 4});
    } else if (node.is("DepthToSpace") && node.text("mode", "DCR") == "DCR") {
      shape = {in[0], b, b, in[1] / b / b, in[2], in[3]};
      transpose({0, 3, 4, 1, 5, 2});
    } else if (node.is("DepthToSpace")) {
      shape = {in[0], in[1] / b / b, b, b, in[2], in[3]};
      transpose({0, 1, 4, 2, 5, 3});
    }
    shape = p.shape(node.output());
  }
};

/// Between `coarse`, whose channels are the filters, and `fine`, which has a block of pixels for each of its
/// pixels. `places` has the place in `fine` of each element of `coarse`.
std::optional<Convolution> block_filters(const Ints& coarse, const Ints& fine, const Ints& places) {
  if (coarse[0] != fine[0] || fine[2] % coarse[2] != 0 || fine[3] % coarse[3] != 0) return std::nullopt;
  const std::int64_t height = fine[2] / coarse[2], width = fine[3] / coarse[3],
                     pixels = coarse[2] * coarse[3];
  if (coarse[1] * coarse[1] > kMostMadeWeights) return std::nullopt;
  Convolution conv(coarse[1], fine[1], height, width);
  conv.strides = {height, width};
  for (std::int64_t i = 0; i < std::ssize(places); ++i) {
    const std::int64_t x = i % coarse[3], y = i / coarse[3] % coarse[2], k = i / pixels % coarse[1],
                       n = i / pixels / coarse[1];
    const std::int64_t first = places[k * pixels];
    if (places[i] != first + (n * fine[1] * fine[2] + y * height) * fine[3] + x * width) return std::nullopt;
    const std::int64_t dx = first % fine[3], dy = first / fine[3] % fine[2], c = first / fine[3] / fine[2];
    if (dx >= width || dy >= height || c >= fine[1]) return std::nullopt;
    conv.at(k, c, dy, dx) = 1;
  }
  return conv;
}

Outcome replace_shuffle(Preparation& p, const std::string& input, const EditNode& last,
                        const Indices& result) {
  const Ints& in = p.shape(input);
  if (const std::optional<Convolution> conv = block_filters(result.shape, in, result.values))
    return replace_by_fixed(p, last, input, *conv);
  Ints places(result.values.size());
  for (std::int64_t i = 0; i < std::ssize(places); ++i) places[result.values[i]] = i;
  const std::optional<Convolution> conv = block_filters(in, result.shape, places);
  if (!conv || std::max(conv->shape[2], conv->shape[3]) > kLongestStride) return std::nullopt;
  Replacement r(p, last);
  r.finish(r.add("ConvTranspose", {input, r.floats(conv->shape, conv->weights)},
                 {{"kernel_shape", conv->strides}, {"strides", conv->strides}}));
  return "it becomes a ConvTranspose with fixed weights";
}

bool only_reorders(const EditNode& node) {
  return is_one_of(
      node, {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "SpaceToDepth", "DepthToSpace"});
}

/// It looks back from the chain's last node, for the nearest start that works.
Outcome shuffle_as_conv(Preparation& p, const EditNode& last) {
  if (!only_reorders(last) || !p.is_image(last.output()) || element_count(p.shape(last.output())) == 0)
    return std::nullopt;
  std::vector<const EditNode*> chain;
  for (const EditNode* node = &last; node != nullptr && only_reorders(*node);
       node = p.model.producer(node->input(0))) {
    chain.insert(chain.begin(), node);
    if (!p.is_image(node->input(0)) ||
        std::none_of(chain.begin(), chain.end(), [&](const EditNode* each) { return p.falls_back(*each); }))
      continue;
    Indices indices{p.shape(node->input(0)), counting_from(0, element_count(p.shape(node->input(0))))};
    for (const EditNode* each : chain) indices.pass(p, *each);
    if (Outcome outcome = replace_shuffle(p, node->input(0), last, indices))
      return chain.size() == 1 ? outcome : "with the nodes from " + describe(*node) + ", " + *outcome;
  }
  return std::nullopt;
}

}  // namespace

const DlaRewrite kShuffleAsConv{{"prepare-shuffle",
                                 "A channel shuffle, a SpaceToDepth or a DepthToSpace, also where it is "
                                 "spelt with Reshape and Transpose, becomes a "
                                 "convolution with fixed weights."},
                                shuffle_as_conv};

}  // namespace pumice::prepare
