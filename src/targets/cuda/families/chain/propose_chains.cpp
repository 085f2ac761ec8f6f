// A 1x1 convolution with the products around it: the window before, the 1x1 of another input that is added to
// it, and the next 1x1, which narrows again. In a residual network that is one block's end and the next one's
// start. In one kernel the wide tensor is written, for whatever else reads it, but not read back.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "targets/cuda/families/chain/resident.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kChain(
    "gpu-chained-products",
    "On Hopper, a 1x1 convolution runs as one dense kernel with a narrower one that reads it, with the "
    "convolution before it and with its shortcut, as far as that is faster.");

constexpr std::int64_t kWidestChainedProduct = 256;

/// Only `main` is always there.
struct ChainNodes {
  std::optional<NodeId> first, side;
  NodeId main{};
  std::optional<NodeId> next;
  std::optional<ShortcutMatch> shortcut;
  bool first_feeds_side = false;
  /// As ResidentRun's, if `next` is in the run.
  Ints kept_strides{1, 1};
};

class ChainMatcher {
 public:
  explicit ChainMatcher(const Lowering& lowering) : lowering_(lowering), graph_(lowering.graph()) {}

  std::optional<ChainNodes> match(NodeId id) const {
    const Node& main = graph_.node(id);
    if (!is_pointwise(id) || is_shortcut(graph_, main)) return std::nullopt;
    ChainNodes nodes{.main = id, .next = next_of(main), .shortcut = match_shortcut(graph_, main)};
    if (nodes.next) nodes.kept_strides = strides_of_other_readers(main.output(), *nodes.next);
    if (!nodes.shortcut) nodes.side = side_of(main);
    const std::optional<NodeId> side = nodes.shortcut ? nodes.shortcut->shortcut : nodes.side;
    nodes.first = first_of(main);
    if (!nodes.first && side) {
      nodes.first = first_of(graph_.node(*side));
      nodes.first_feeds_side = nodes.first.has_value();
    }
    return nodes.first || nodes.side || nodes.next ? std::optional(nodes) : std::nullopt;
  }

 private:
  static bool has_unit_strides(const Node& node) {
    return element_count(node.as<Conv>()->window.strides) == 1;
  }
  std::int64_t filters(const Node& node) const { return graph_.type(node.inputs[1]).shape[0].value(); }

  /// Whether it is an FP16 or INT8 convolution, whose input needs no conversion.
  bool is_plain(NodeId id) const {
    const Node& node = graph_.node(id);
    const auto* conv = node.as<Conv>();
    if (conv == nullptr || conv->groups != 1 || !is_tuned_product(lowering_, node)) return false;
    const Type& weights = graph_.type(node.inputs[1]);
    return weights.rank() == 4 && (weights.element == DataType::Float16 || is_passed(node));
  }
  bool is_passed(const Node& node) const {
    return has_coded_operands(graph_, node, DataType::Int8) ||
           (graph_.type(node.inputs[0]).element == DataType::Float16 &&
            graph_.type(node.inputs[1]).element == DataType::Float16);
  }

  bool is_pointwise(NodeId id) const { return is_plain(id) && reads_single_pixels(graph_.node(id)); }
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
  std::optional<NodeId> plain_producer(ValueId value) const {
    const std::optional<NodeId> producer = private_producer(graph_, value);
    return producer && reads_one_tensor(graph_.node(*producer)) ? producer : std::nullopt;
  }

  std::optional<NodeId> first_of(const Node& reader) const {
    const std::optional<NodeId> id = plain_producer(reader.inputs[0]);
    const bool fits = id && is_passed(reader) && has_unit_strides(reader) && is_plain(*id) &&
                      !is_pointwise(*id) && has_unit_strides(graph_.node(*id)) &&
                      graph_.type(graph_.node(*id).inputs[0]).shape[1].value() > 4;
    return fits ? id : std::nullopt;
  }

  std::optional<NodeId> side_of(const Node& main) const {
    std::vector<ValueId> operands(main.inputs.begin() + 1, main.inputs.end());
    std::erase_if(operands, [&](ValueId input) { return graph_.constant(input) != nullptr; });
    if (operands.size() != 1 || graph_.type(operands[0]).shape != graph_.type(main.output()).shape)
      return std::nullopt;
    const std::optional<NodeId> id = plain_producer(operands[0]);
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
};

Obstacle lower_chain(Lowering& lowering, const ChainNodes& nodes) {
  const Graph& graph = lowering.graph();
  const Storage& storage = lowering.storage();
  const Target& target = lowering.target();
  const ValueId wide = graph.node(nodes.main).output();
  // Each block takes all the channels of its pixels, so with few pixels most of the GPU would stand idle.
  const Shape& shape = graph.type(wide).shape;
  if (const std::int64_t pixels = storage.optimum(shape[0] * shape[2] * shape[3]);
      pixels < 128 * target.multiprocessors)
    return fmt::format("its {} pixels are too few to fill the GPU from one kernel", pixels);

  Product main(lowering, graph.node(nodes.main));
  if (nodes.shortcut) main.add_shortcut(*nodes.shortcut);
  main.bind();
  const auto join = [&](std::optional<NodeId> id) -> std::shared_ptr<const ConvProblem> {
    if (!id) return nullptr;
    Product product(lowering, graph.node(*id));
    product.bind();
    lowering.absorb(main.layer(), graph.node(*id),
                    id == nodes.next ? std::nullopt : std::optional(graph.node(*id).output()));
    return product.problem();
  };
  const ResidentRun run{join(nodes.first), nodes.first_feeds_side, join(nodes.side),
                        main.problem(),    join(nodes.next),       nodes.kept_strides};
  for (const auto& other : {run.first, run.side, run.next})
    if (other && other->arithmetic != run.main->arithmetic) return "its neighbours run in another precision";
  if (run.next && !run.main->epilogue.output.is_aligned_matrix())
    return "its result does not lie channels last";
  if (run.next) main.layer().bytes -= static_cast<double>(storage.optimum(graph.type(wide).bytes()));
  if (element_count(run.kept_strides) > 1) lowering.note_partly_written(wide);

  std::vector<Candidate> candidates = resident_candidates(run, storage, target);
  if (!run.first && !run.side)
    std::ranges::move(chained_candidates(run.main, run.next, storage, target),
                      std::back_inserter(candidates));
  if (candidates.empty()) return "with its neighbours, its weights or its sums do not fit on chip";
  main.add_job(std::move(candidates));
  return std::nullopt;
}

/// Any of the main product's three neighbours may stay out.
void propose_parts_of(Lowering& lowering, const ChainNodes& whole) {
  for (int choice = 1; choice < 8; ++choice) {
    const bool first = (choice & 1) != 0, side = (choice & 2) != 0, next = (choice & 4) != 0;
    if ((first && !whole.first) || (side && !whole.side) || (next && !whole.next)) continue;
    if (first && whole.first_feeds_side && whole.side && !side) continue;
    ChainNodes part = whole;
    if (!first) part.first.reset();
    if (!side) part.side.reset();
    if (!next) part.next.reset();
    if (!next) part.kept_strides = {1, 1};
    std::vector<NodeId> nodes{part.main};
    for (const auto& other : {part.first, part.side, part.next})
      if (other) nodes.push_back(*other);
    if (part.shortcut) nodes.push_back(part.shortcut->shortcut);
    lowering.propose(kChain, part.main, nodes, [&] { return lower_chain(lowering, part); });
  }
}

}  // namespace

void propose_chains(Lowering& lowering) {
  if (!lowering.target().has(kWarpgroups)) return;
  const ChainMatcher matcher(lowering);
  for (const NodeId id : lowering.order())
    if (const std::optional<ChainNodes> nodes = matcher.match(id)) propose_parts_of(lowering, *nodes);
}

}  // namespace pumice::cuda
