// Convolutions of fixed weights, one after another or side by side in a Concat -> one.
#include <algorithm>

#include "dla_prepare/compose.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

std::optional<Convolution> fixed_producer(const Preparation& p, const std::string& tensor) {
  const EditNode* producer = p.model.producer(tensor);
  return producer != nullptr && p.fixed.contains(tensor) ? read_convolution(p, *producer) : std::nullopt;
}

Outcome join_in_turn(Preparation& p, const EditNode& node) {
  const std::optional<Convolution> first = fixed_producer(p, node.input(0)),
                                   second = fixed_producer(p, node.output());
  if (!first || !second) return std::nullopt;
  const EditNode& earlier = *p.model.producer(node.input(0));
  const std::optional<Convolution> both =
      compose(*first, *second, p.shape(earlier.input(0)), p.shape(node.input(0)), p.shape(node.output()));
  if (!both) return std::nullopt;
  write_convolution(p, node, earlier.input(0), *both);
  return "it takes in " + describe(earlier);
}

Outcome join_side_by_side(Preparation& p, const EditNode& concat) {
  if (!p.is_image(concat.output()) || (concat.integer("axis", 1) + 4) % 4 != 1) return std::nullopt;
  std::vector<Convolution> parts;
  std::int64_t height = 1, width = 1;
  for (const std::string& input : concat.inputs) {
    std::optional<Convolution> part = fixed_producer(p, input);
    if (!part || part->pads != Ints(4) || !part->bias.empty() ||
        (!parts.empty() && part->strides != parts[0].strides) ||
        p.model.producer(input)->input(0) != p.model.producer(concat.input(0))->input(0))
      return std::nullopt;
    height = std::max(height, part->shape[2]);
    width = std::max(width, part->shape[3]);
    parts.push_back(std::move(*part));
  }
  // They all give as many pixels, so the widest filter does too.
  Convolution whole(p.shape(concat.output())[1], parts[0].channels(), height, width);
  whole.strides = parts[0].strides;
  std::int64_t filter = 0;
  for (const Convolution& part : parts)
    for (std::int64_t k = 0; k < part.filters(); ++k, ++filter)
      for (std::int64_t c = 0; c < part.channels(); ++c)
        for (std::int64_t y = 0; y < part.shape[2]; ++y)
          for (std::int64_t x = 0; x < part.shape[3]; ++x) whole.at(filter, c, y, x) = part.at(k, c, y, x);
  return replace_by_fixed(p, concat, p.model.producer(concat.input(0))->input(0), whole);
}

Outcome join_fixed(Preparation& p, const EditNode& node) {
  if (node.is("Concat")) return join_side_by_side(p, node);
  return node.is("Conv") && p.fixed.contains(node.output()) ? join_in_turn(p, node) : std::nullopt;
}

}  // namespace

const DlaRewrite kJoinFixed{
    {"prepare-join",
     "Convolutions with fixed weights that follow one another, or that a Concat joins, become one."},
    join_fixed};

}  // namespace pumice::prepare
