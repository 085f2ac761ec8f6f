// conv(f(fixed(x))) -> conv(f(x)) with its weights moved to the channels that they now meet. A grouped
// convolution becomes dense, unless each filter's weights stay inside its group.
#include <algorithm>

#include "dla_prepare/channelwise.h"
#include "dla_prepare/compose.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// The DLA multiplies this many channels at once, however few a group has.
constexpr std::int64_t kArrayChannels = 64, kImageChannels = 4;
/// A layer that goes also saves its traffic, so the folded ones may have this much more arithmetic.
constexpr double kMostFoldedWork = 1.5;

/// The DLA's multiplications. It takes a row of an image's filter in one step.
double array_work(const Convolution& conv, const Ints& out, bool reads_input) {
  const std::int64_t row = reads_input && conv.channels() <= kImageChannels
                               ? round_up(conv.shape[3] * kImageChannels, kArrayChannels)
                               : conv.shape[3] * round_up(conv.shape[1], kArrayChannels);
  return static_cast<double>(out[2] * out[3]) * static_cast<double>(conv.filters() * conv.shape[2] * row);
}

/// `dense` in that many groups, if no weight lies outside them.
Convolution regrouped(Convolution dense, std::int64_t groups) {
  if (groups == 1 || dense.channels() % groups != 0) return dense;
  Convolution grouped(dense.filters(), dense.channels() / groups, dense.shape[2], dense.shape[3]);
  static_cast<Sliding&>(grouped) = dense;
  grouped.groups = groups;
  grouped.bias = dense.bias;
  const std::int64_t size = grouped.shape[1] * dense.shape[2] * dense.shape[3];
  for (std::int64_t k = 0; k < dense.filters(); ++k)
    std::copy_n(&dense.at(k, grouped.first_channel(k)), size, &grouped.at(k, 0));
  const auto nonzeros = [](const Convolution& conv) {
    return std::ssize(conv.weights) - std::count(conv.weights.begin(), conv.weights.end(), 0.0f);
  };
  return nonzeros(grouped) == nonzeros(dense) ? grouped : dense;
}

/// For each input channel the output channel that it goes to, if the convolution only reorders them.
std::optional<Ints> destinations_of(const Convolution& fixed) {
  const std::optional<Ints> copied = fixed.copied_channels();
  if (!copied || fixed.filters() != fixed.channels()) return std::nullopt;
  Ints destinations(copied->size(), -1);
  for (std::int64_t k = 0; k < fixed.filters(); ++k) destinations[(*copied)[k]] = k;
  return std::count(destinations.begin(), destinations.end(), -1) == 0 ? std::optional(destinations)
                                                                       : std::nullopt;
}

/// The nodes that the fixed convolution can change places with.
struct Passage {
  std::string end;
  std::vector<std::pair<const EditNode*, Convolution>> depthwise;
};

Passage passage_after(const Preparation& p, const EditNode& node, const Convolution& fixed) {
  Passage passage{node.output()};
  if (!fixed.copied_channels()) return passage;
  const std::optional<Ints> destinations = destinations_of(fixed);
  for (;;) {
    if (const std::optional<Run> run = run_from(p, passage.end)) {
      passage.end = run->end;
      continue;
    }
    const EditNode* next = p.model.only_user(passage.end);
    const std::optional<Convolution> conv =
        next != nullptr && destinations ? read_convolution(p, *next) : std::nullopt;
    if (!conv || !conv->is_depthwise() || conv->filters() != conv->groups) return passage;
    passage.depthwise.emplace_back(next, conv->with_filters(*destinations));
    passage.end = next->output();
  }
}

Outcome fold_into_readers(Preparation& p, const EditNode& node) {
  const std::optional<Convolution> fixed =
      p.fixed.contains(node.output()) ? read_convolution(p, node) : std::nullopt;
  if (!fixed) return std::nullopt;
  const Passage passage = passage_after(p, node, *fixed);
  if (p.model.is_pinned(passage.end) || !p.is_image(passage.end)) return std::nullopt;
  const Ints& between = p.shape(passage.end);
  const Ints& in = passage.end == node.output() ? p.shape(node.input(0)) : between;

  std::vector<std::pair<const EditNode*, Convolution>> folded;
  const bool reads_input = p.model.producer(node.input(0)) == nullptr;
  double work_apart = array_work(*fixed, p.shape(node.output()), reads_input), work_folded = 0;
  bool makes_dense = false;
  for (const EditNode* reader : p.model.users(passage.end)) {
    const std::optional<Convolution> conv = read_convolution(p, *reader);
    if (!conv || conv->is_depthwise() || p.parts.contains(reader->output())) return std::nullopt;
    const Ints& out = p.shape(reader->output());
    std::optional<Convolution> both = compose(*fixed, *conv, in, between, out);
    if (!both) return std::nullopt;
    folded.emplace_back(reader, regrouped(std::move(*both), conv->groups));
    makes_dense = makes_dense || folded.back().second.groups != conv->groups;
    work_apart += array_work(*conv, out, false);
    work_folded += array_work(folded.back().second, out, reads_input && passage.end == node.output());
  }
  if (folded.empty() || work_folded > kMostFoldedWork * work_apart) return std::nullopt;

  for (const auto& [reader, conv] : passage.depthwise) write_convolution(p, *reader, reader->input(0), conv);
  for (const auto& [reader, conv] : folded) write_convolution(p, *reader, passage.end, conv);
  p.fixed.erase(node.output());
  p.model.bypass(node, node.input(0));
  p.refresh();
  return "it is folded into " + describe(*folded[0].first) + (makes_dense ? ", which becomes dense" : "");
}

}  // namespace

const DlaRewrite kFoldIntoReaders{{"prepare-fold-weights",
                                   "A shuffle, a choice of channels or other fixed weights go into the "
                                   "convolutions after them, past activations and "
                                   "depthwise layers. A grouped convolution becomes dense where it must, "
                                   "unless a layer of its own is much cheaper."},
                                  fold_into_readers};

}  // namespace pumice::prepare
