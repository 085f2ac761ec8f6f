// A 1x1 convolution with the products around it: the window before, the 1x1 of another input that is added to
// it, and the next 1x1, which narrows again. In a residual network that is one block's end and the next one's
// start. In one kernel the wide tensor is written, for whatever else reads it, but not read back.
#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/reversed.h"
#include "base/text.h"

#include "targets/cuda/conv/resident.h"
#include "targets/cuda/plan/product.h"
#include "targets/cuda/plan/shortcuts.h"

namespace pumice::cuda {
namespace {

const Rule kChain(
    "gpu-chained-products",
    "On Hopper, a 1x1 convolution runs as one dense kernel with a narrower one that reads it, with the "
    "convolution before it and with its shortcut, as far as the cost model finds that memory bounds them.");

constexpr std::int64_t kWidestChainedProduct = 256;

/// Only `main` is always there.
struct ChainNodes {
  std::optional<NodeId> first, side;
  NodeId main{};
  std::optional<NodeId> next;
  bool first_feeds_side = false;
  /// As ResidentRun's, if `next` is in the run.
  Ints kept_strides{1, 1};
};

class ChainMatcher {
 public:
  ChainMatcher(const Lowering& lowering, const Regions& regions)
      : lowering_(lowering), graph_(lowering.graph()), regions_(regions) {}

  std::optional<ChainNodes> match(NodeId id) const {
    if (!is_pointwise(id)) return std::nullopt;
    const Node& main = graph_.node(id);
    ChainNodes nodes{.main = id, .next = next_of(main)};
    if (nodes.next) nodes.kept_strides = strides_of_other_readers(main.output(), *nodes.next);
    const Node* side = nullptr;
    if (const auto shortcut = match_shortcut(graph_, main))
      side = shortcut->shortcut;
    else if ((nodes.side = side_of(main)))
      side = &graph_.node(*nodes.side);
    nodes.first = first_of(main);
    if (!nodes.first && side != nullptr) nodes.first_feeds_side = (nodes.first = first_of(*side)).has_value();
    return nodes.first || nodes.side || nodes.next ? std::optional(nodes) : std::nullopt;
  }

 private:
  static bool has_unit_strides(const Node& node) {
    return element_count(node.as<Conv>()->window.strides) == 1;
  }
  std::int64_t filters(const Node& node) const { return graph_.type(node.inputs[1]).shape[0].value(); }

  /// Whether it is an FP16 or INT8 convolution of its own, whose input needs no conversion.
  bool is_free(NodeId id) const {
    const Node& node = graph_.node(id);
    const auto* conv = node.as<Conv>();
    if (conv == nullptr || conv->groups != 1 || regions_.is_claimed(id) || !is_tuned_product(lowering_, node))
      return false;
    const Type& weights = graph_.type(node.inputs[1]);
    return weights.rank() == 4 && (weights.element == DataType::Float16 || is_passed(node));
  }
  bool is_passed(const Node& node) const {
    return has_int8_operands(graph_, node) || (graph_.type(node.inputs[0]).element == DataType::Float16 &&
                                               graph_.type(node.inputs[1]).element == DataType::Float16);
  }

  bool is_pointwise(NodeId id) const { return is_free(id) && reads_single_pixels(graph_.node(id)); }
  bool reads_single_pixels(const Node& node) const {
    const Window& window = node.as<Conv>()->window;
    const Shape no_padding{0, 0};
    return product(std::span(graph_.type(node.inputs[1]).shape).subspan(2)) == Dim(1) &&
           window.pads_begin == no_padding && window.pads_end == no_padding;
  }

  bool reads_one_tensor(const Node& node) const {
    return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                       [&](ValueId input) { return graph_.constant(input) != nullptr; });
  }
  /// The node that makes `value`, if nothing else needs that value and it reads only one tensor.
  std::optional<NodeId> private_producer(ValueId value) const {
    const std::optional<NodeId> producer = graph_.producer(value);
    const bool is_private = producer && graph_.users(value).size() == 1 && !graph_.is_output(value);
    return is_private && reads_one_tensor(graph_.node(*producer)) ? producer : std::nullopt;
  }

  std::optional<NodeId> first_of(const Node& reader) const {
    const std::optional<NodeId> id = private_producer(reader.inputs[0]);
    const bool fits = id && is_passed(reader) && has_unit_strides(reader) && is_free(*id) &&
                      !is_pointwise(*id) && has_unit_strides(graph_.node(*id)) &&
                      graph_.type(graph_.node(*id).inputs[0]).shape[1].value() > 4;
    return fits ? id : std::nullopt;
  }

  std::optional<NodeId> side_of(const Node& main) const {
    std::vector<ValueId> operands(main.inputs.begin() + 1, main.inputs.end());
    std::erase_if(operands, [&](ValueId input) { return graph_.constant(input) != nullptr; });
    if (operands.size() != 1 || graph_.type(operands[0]).shape != graph_.type(main.output()).shape)
      return std::nullopt;
    const std::optional<NodeId> id = private_producer(operands[0]);
    return id && is_pointwise(*id) ? id : std::nullopt;
  }

  /// The next stage of a residual network reads only every other pixel, but for its first 1x1.
  Ints strides_of_other_readers(ValueId value, NodeId next) const {
    Ints strides{0, 0};
    for (const NodeId id : graph_.users(value)) {
      if (id == next) continue;
      const Node& reader = graph_.node(id);
      if (reader.as<Conv>() == nullptr || graph_.type(reader.inputs[1]).rank() != 4 ||
          !reads_single_pixels(reader) ||
          std::find(reader.inputs.begin() + 1, reader.inputs.end(), value) != reader.inputs.end())
        return {1, 1};
      for (int axis = 0; axis < 2; ++axis)
        strides[axis] = std::gcd(strides[axis], reader.as<Conv>()->window.strides[axis]);
    }
    return graph_.is_output(value) || strides[0] == 0 ? Ints{1, 1} : strides;
  }

  std::optional<NodeId> next_of(const Node& main) const {
    for (const NodeId id : graph_.users(main.output())) {
      const Node& next = graph_.node(id);
      if (is_pointwise(id) && has_unit_strides(next) && is_passed(next) && reads_one_tensor(next) &&
          filters(next) < filters(main) && filters(next) <= kWidestChainedProduct)
        return id;
    }
    return std::nullopt;
  }

  const Lowering& lowering_;
  const Graph& graph_;
  const Regions& regions_;
};

/// A product of the chain, with the kernels that would run it alone.
struct ChainLink {
  ChainLink(Lowering& lowering, NodeId id) : node(lowering.graph().node(id)), product(lowering, node) {
    product.bind();
    alone = product.list_candidates();
  }
  bool may_be_sparse() const { return alone.front().sparse; }
  void add_job() { product.add_job(std::move(alone)); }

  const Node& node;
  Product product;
  std::vector<Candidate> alone;
};

class ChainLowering {
 public:
  ChainLowering(Lowering& lowering, const ChainNodes& nodes) : lowering_(lowering), nodes_(nodes) {}

  void lower() {
    if (nodes_.first) first_.emplace(lowering_, *nodes_.first);
    if (nodes_.side) side_.emplace(lowering_, *nodes_.side);
    main_.emplace(lowering_, nodes_.main);
    // A copy between the two would have to run after the first of them.
    if (nodes_.next && main_->product.problem()->epilogue.output.is_aligned_matrix())
      next_.emplace(lowering_, *nodes_.next);

    const Fusion best = best_fusion();
    if (first_ && !best.run.first) first_->add_job();
    if (side_ && !best.run.side) side_->add_job();
    if (!best.candidates.empty()) adopt(best);
    main_->add_job();
    if (next_ && !best.run.next) next_->add_job();
    if (nodes_.next && !next_) lower_product(lowering_, lowering_.graph().node(*nodes_.next));
  }

 private:
  struct Fusion {
    ResidentRun run;
    /// Those that join the main product.
    std::vector<ChainLink*> links;
    std::vector<Candidate> candidates;
    double together_us = 0, apart_us = 0;
    bool loses_sparsity = false;

    /// Apart, each would find some of its input in L2, so the gain must be clear.
    double gain_us() const { return apart_us - 1.03 * together_us; }
  };

  Fusion fusion_of(bool with_first, bool with_side, bool with_next) {
    Fusion fusion{{.first_feeds_side = nodes_.first_feeds_side, .main = main_->product.problem()}};
    auto join = [&](ChainLink& link) { return fusion.links.push_back(&link), link.product.problem(); };
    if (with_first) fusion.run.first = join(*first_);
    if (with_side) fusion.run.side = join(*side_);
    if (with_next) fusion.run.next = join(*next_), fusion.run.kept_strides = nodes_.kept_strides;
    fusion.apart_us = best_estimate(main_->alone), fusion.loses_sparsity = main_->may_be_sparse();
    for (const ChainLink* link : fusion.links)
      fusion.apart_us += best_estimate(link->alone), fusion.loses_sparsity |= link->may_be_sparse();

    const Storage& storage = lowering_.storage();
    const Target& target = lowering_.target();
    // Each block takes all the channels of its pixels, so with few pixels most of the GPU would stand idle.
    const bool fills_gpu =
        storage.optimum(fusion.run.main->pixels()) >= std::int64_t{128} * target.multiprocessors;
    if (!fills_gpu || (fusion.loses_sparsity && lowering_.context().options.sparsity == Sparsity::Always))
      return fusion;
    fusion.candidates = resident_candidates(fusion.run, storage, target);
    if (!with_first && !with_side)
      for (Candidate& candidate : chained_candidates(fusion.run.main, fusion.run.next, storage, target))
        fusion.candidates.push_back(std::move(candidate));
    fusion.together_us = best_estimate(fusion.candidates);
    return fusion;
  }

  /// It has no candidates if none gains.
  Fusion best_fusion() {
    std::optional<Fusion> best;
    for (int choice = 1; choice < 8; ++choice) {
      const bool first = (choice & 1) != 0, side = (choice & 2) != 0, next = (choice & 4) != 0;
      if ((first && !first_) || (side && !side_) || (next && !next_)) continue;
      if (first && nodes_.first_feeds_side && side_ && !side) continue;
      Fusion fusion = fusion_of(first, side, next);
      if (!fusion.candidates.empty() && (!best || fusion.gain_us() > best->gain_us()))
        best = std::move(fusion);
    }
    if (best && best->gain_us() > 0) return *best;
    if (best) main_->product.layer().decisions.push_back(kChain.declined(times_of(*best)));
    return {};
  }

  static std::string times_of(const Fusion& fusion) {
    std::vector<std::string> names;
    for (const ChainLink* link : fusion.links) names.push_back(in_quotes(link->node.origin.name()));
    return fmt::format("with {} in one kernel it takes {:.1f} us, and apart {:.1f} us (estimated)",
                       join(names, " and "), fusion.together_us, fusion.apart_us);
  }

  void adopt(const Fusion& fusion) {
    Layer& layer = main_->product.layer();
    for (const ChainLink* link : fusion.links) {
      const bool is_next = next_ && link == &*next_;
      lowering_.absorb(layer, link->node, is_next ? std::nullopt : std::optional(link->node.output()));
      if (is_next)
        layer.bytes -= static_cast<double>(
            lowering_.storage().optimum(lowering_.graph().type(main_->node.output()).bytes()));
    }
    layer.decisions.push_back(kChain.applied(
        times_of(fusion) + (fusion.loses_sparsity ? "; that kernel is dense, since memory bounds it" : "")));
    if (element_count(fusion.run.kept_strides) > 1) lowering_.note_partly_written(main_->node.output());
    main_->alone = fusion.candidates;
  }

  Lowering& lowering_;
  const ChainNodes& nodes_;
  std::optional<ChainLink> first_, side_, main_, next_;
};

}  // namespace

void find_chained_products(const Lowering& lowering, Regions& regions) {
  if (!lowering.target().has_wgmma()) return;
  const ChainMatcher matcher(lowering, regions);
  // From the end, so that a side is seen as one before it is seen as a main product.
  const std::vector<NodeId> order = lowering.graph().order();
  for (const NodeId id : reversed(order)) {
    const std::optional<ChainNodes> nodes = matcher.match(id);
    if (!nodes) continue;
    Region region{{id}, id, [nodes](Lowering& into) { ChainLowering(into, *nodes).lower(); }};
    for (const auto& other : {nodes->first, nodes->side, nodes->next})
      if (other) region.nodes.push_back(*other);
    regions.claim(std::move(region));
  }
}

}  // namespace pumice::cuda
