// The first convolution of an image, with the conversion before it and the max pool after it.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/storage.h"
#include "passes/rewriting.h"
#include "targets/cuda/codegen/scalar_code.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/families/product/product_input.h"
#include "targets/cuda/families/stem/stem.h"
#include "targets/cuda/lowering/match.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

const Rule kStem(
    "gpu-stem",
    "An FP16 or INT8 convolution of up to 4 channels runs in one kernel with the conversion of its input, "
    "and with a 2x2 or 3x3 max pool of stride 2 if its activation never falls as its input rises.");
const Rule kFoldedConversion(
    "gpu-folded-conversion",
    "The copy that widens the pixels of a narrow input also changes its type or quantizes it.");

bool has_narrow_input(const Graph& graph, const Node& node) {
  const Shape& weights = graph.type(node.inputs[1]).shape;
  return weights.size() == 4 && is_narrow_input({.y = filter_axis_of(graph, node, 0),
                                                 .x = filter_axis_of(graph, node, 1),
                                                 .groups = node.as<Conv>()->groups},
                                                weights[1].value());
}

/// Whether it only changes the storage of floats into that of `conv`'s weights.
bool converts_for(const Graph& graph, const Node& node, const Node& conv) {
  if (!is_conversion(graph, node)) return false;
  const Type& from = graph.type(node.inputs[0]);
  return graph.type(node.output()).element == graph.type(conv.inputs[1]).element &&
         from.computed_as() == DataType::Float32 && from.element != DataType::Int32;
}

Obstacle why_not_pooled(const Graph& graph, const Node& conv, const Node& pool_node) {
  const Pool& pool = *pool_node.as<Pool>();
  const Window& window = pool.window;
  const bool is_square = (pool.filter == Ints{2, 2} || pool.filter == Ints{3, 3}) &&
                         (window.pads_begin == Shape{0, 0} || window.pads_begin == Shape{1, 1});
  if (pool.reducer != Reducer::Max || !is_square || window.strides != Ints{2, 2} ||
      window.dilations != Ints{1, 1})
    return "it is another kind of pool";
  if (!never_falls(conv.as<Conv>()->epilogue)) return "the activation before it cannot change places with it";
  const Type &sums = graph.type(conv.output()), &pooled = graph.type(pool_node.output());
  if (!same_storage(sums, pooled) && !(is_float(sums.element) && is_float(pooled.element)))
    return "it changes the scale or the type of its result";
  return std::nullopt;
}

/// The conversion and the pool may be null.
Obstacle lower_stem(Lowering& lowering, const Node* conversion, const Node& conv, const Node* pool) {
  Product product(lowering, conv);
  const Arithmetic arithmetic = product.problem()->arithmetic;
  if (arithmetic != Arithmetic::Fp16 && arithmetic != Arithmetic::Int8)
    return "it does not run in FP16 or INT8";
  const auto stem =
      std::make_shared<Stem>(Stem{lowering.view((conversion != nullptr ? conversion : &conv)->inputs[0]),
                                  product.stored(), *product.problem()});
  bind_epilogue(lowering, conv, (pool != nullptr ? pool : &conv)->output(), stem->conv.epilogue);
  if (conversion != nullptr) lowering.absorb(product.layer(), *conversion, conversion->output());

  if (pool != nullptr) {
    if (Obstacle obstacle = why_not_pooled(lowering.graph(), conv, *pool)) return obstacle;
    stem->window = static_cast<int>(pool->as<Pool>()->filter[0]);
    stem->pad = static_cast<int>(pool->as<Pool>()->window.pads_begin[0].value());
    lowering.absorb(product.layer(), *pool, conv.output());
  }
  // Both kernels pad their windows with zero weights.
  if (arithmetic == Arithmetic::Fp16 && is_float(stem->source.type.element)) {
    const auto exact = stem->conv.epilogue.exact = std::make_shared<PlainProduct>(stem->conv, stem->source);
    exact->window = std::max(stem->window, 1);
    exact->pad = stem->pad;
  }

  std::vector<Candidate> candidates;
  if (pool != nullptr && lowering.target().has(kWarpgroups))
    candidates = wgmma_stem_candidates(*stem, lowering.storage(), lowering.target());
  std::ranges::move(mma_sync_stem_candidates(stem, lowering.storage(), lowering.target()),
                    std::back_inserter(candidates));
  if (candidates.empty()) return "its filters are too large for the registers";
  product.add_job(std::move(candidates));
  return std::nullopt;
}

void propose_stem(Lowering& lowering, NodeId id) {
  const Graph& graph = lowering.graph();
  const Node& conv = graph.node(id);
  Match match(graph, id);
  const Node* conversion = match.take_if_private(
      conv.inputs[0], [&](const Node& node) { return converts_for(graph, node, conv); });
  if (conversion != nullptr)
    match.propose(lowering, kFoldedConversion, id, [&] {
      Product product(lowering, conv);
      lowering.absorb(product.layer(), *conversion, conversion->output());
      product.bind(conversion->inputs[0]);
      product.add_job(product.list_candidates());
      return Obstacle();
    });
  match.propose(lowering, kStem, id, [&] { return lower_stem(lowering, conversion, conv, nullptr); });

  const std::optional<NodeId> after = graph.only_user(conv.output());
  if (!after || graph.node(*after).as<Pool>() == nullptr ||
      graph.type(graph.node(*after).output()).count() == Dim(0))
    return;
  std::vector<NodeId> nodes = match.nodes();
  nodes.push_back(*after);
  lowering.propose(kStem, *after, nodes,
                   [&] { return lower_stem(lowering, conversion, conv, &graph.node(*after)); });
}

}  // namespace

void write_stem_source(KernelWriter& writer, const Stem& stem, std::string_view lanes) {
  const View& source = stem.source;
  writer.alias("Element", device_type(stem.stored.element));
  writer.alias("Source", device_type(source.type.element));
  writer.pointer("source", "const Source", source.place);
  int axis = 0;
  for (const char* name : {"image_stride", "channel_stride", "row_stride", "column_stride"})
    writer.integer(name, source.strides[axis++]);
  writer.integer("height", source.type.shape[2]);
  writer.integer("width", source.type.shape[3]);
  writer.member(fmt::format(
      "DEVICE auto source_padding() const {{ Packed<Source, 1> zero; zero.word[0] = {}; return zero; }}",
      source.type.quantization ? source.type.quantization->zero_point & 0xffff : 0));
  writer.member(
      fmt::format("DEVICE float source_value(const Packed<Source, 1>& stored) const {{ return {}; }}",
                  decode_code(source.type, "stored", "0")));
  writer.member(
      fmt::format("DEVICE auto encode_input(float (&values)[{}]) const {{\n    {}    return stored;\n  }}",
                  lanes, encode_code(stem.stored, "values", "stored")));
}

void propose_stems(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& node = graph.node(id);
    if (node.as<Conv>() != nullptr && is_tuned_product(lowering, node) && has_narrow_input(graph, node))
      propose_stem(lowering, id);
  }
}

}  // namespace pumice::cuda
