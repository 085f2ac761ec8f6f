#include "passes/precision/precision.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "passes/passes.h"
#include "passes/precision/float8.h"
#include "passes/precision/int8.h"
#include "passes/precision/layer_precisions.h"
#include "passes/precision/needed_digits.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kFp16Range(
    "fp16-range",
    "Under FP16, squares, exponentials, sums, index arithmetic, constants beyond FP16's range, tensors that "
    "were measured or probed beyond it, and those whose rounding a later step would magnify stay in FP32.");
const Rule kLayerPrecision("layer-precision",
                           "A layer that --layer-precision names takes that precision, and not the build's.");

bool stores_halves(Precision precision, Device device) {
  return precision == Precision::Fp16 || precision == Precision::Bf16 ||
         (takes_scales(precision) && device != Device::Cpu);
}

class HalfAssigner {
 public:
  HalfAssigner(Graph& graph, const BuildOptions& options, Device device, const KnownRanges& ranges)
      : graph_(graph),
        options_(options),
        ranges_(ranges),
        order_(graph.order()),
        allows_half_(graph.node_count()) {
    for (const NodeId id : order_) {
      // A subgraph's inputs and outputs keep their types.
      allows_half_[static_cast<int>(id)] = stores_halves(precision_of(graph.node(id), options), device) &&
                                           !graph.node(id).as<If>() && !graph.node(id).as<Loop>();
    }
  }

  void run() {
    if (std::none_of(order_.begin(), order_.end(), [&](NodeId id) { return allows_half(id); })) return;
    // BF16 has FP32's range.
    const TensorNumbers none;
    const bool all_bfloats = std::ranges::all_of(
        order_, [&](NodeId id) { return !allows_half(id) || half_type(id) == DataType::BFloat16; });
    needs_ = find_wide_values(graph_, all_bfloats ? KnownRanges(none) : ranges_);
    add_needed_digits(graph_, ranges_, needs_);
    for (const NodeId id : order_) {
      if (allows_half(id) && is_float_product(graph_.node(id))) narrow_product(id);
      if (allows_half(id) && graph_.node(id).as<Attention>()) keeps_factors_wide(id, 3);
    }
    for (const NodeId id : order_) {
      const Node& node = graph_.node(id);
      for (const ValueId output : node.outputs) narrow_result(id, output);
      if (allows_half(id) && (node.as<LayerNorm>() || node.as<Softmax>() || node.as<Attention>()))
        graph_.origin(id).record(
            kFp16Range.applied(fmt::format("its {} and their sums stay in FP32, because FP16 overflows {}",
                                           node.as<LayerNorm>() ? "squares" : "exponentials",
                                           node.as<LayerNorm>() ? "at 256 squared" : "at exp(11.1)")));
    }
  }

 private:
  bool allows_half(NodeId id) const { return allows_half_[static_cast<int>(id)]; }
  DataType half_type(NodeId id) const {
    return precision_of(graph_.node(id), options_) == Precision::Bf16 ? DataType::BFloat16
                                                                      : DataType::Float16;
  }
  WidthNeed& need(ValueId value) { return needs_[static_cast<int>(value)]; }

  bool is_float_product(const Node& node) const {
    return is_product(node) && graph_.type(node.inputs[1]).element == DataType::Float32;
  }

  /// The user's word overrides a precaution.
  bool holds_for(NodeId id, const WidthNeed& need) const {
    const LayerPrecision* pinned = pinned_precision(graph_.node(id), options_);
    return need.kind != WidthNeed::Kind::None &&
           (need.is_certain || pinned == nullptr ||
            (pinned->precision != Precision::Fp16 && pinned->precision != Precision::Bf16));
  }

  /// The factors are the node's first `count` inputs. Tensor cores round all of them if one is FP16.
  bool keeps_factors_wide(NodeId id, int count) {
    const auto factors = std::span(graph_.node(id).inputs).first(count);
    const auto wide = std::ranges::find_if(factors, [&](ValueId factor) {
      return need(factor).binds_products() && holds_for(id, need(factor));
    });
    const bool needs_digits = std::ranges::any_of(
        factors, [&](ValueId factor) { return need(factor).needs_digits && holds_for(id, need(factor)); });
    graph_.value(graph_.node(id).output()).allows_tf32 = !needs_digits;
    if (wide == factors.end()) return false;
    const WidthNeed cause = need(*wide);
    graph_.origin(id).record(kFp16Range.declined(
        fmt::format("it multiplies in FP32, because {} {}{}",
                    cause.kind == WidthNeed::Kind::Digits ? "it" : value_text(graph_, *wide), cause.why,
                    needs_digits ? "" : "; a GPU that has TF32 uses that")));
    for (const ValueId other : factors)
      if (need(other).kind == WidthNeed::Kind::None)
        need(other) = {WidthNeed::Kind::Stored, "is read by a product in FP32", cause.is_certain};
    return true;
  }

  void narrow_product(NodeId id) {
    const ValueId weights = graph_.node(id).inputs[1];
    if (keeps_factors_wide(id, 2) || !graph_.constant(weights)) return;
    const auto [entry, is_new] = half_weights_.emplace(std::pair(weights, half_type(id)), weights);
    if (is_new)
      entry->second =
          graph_.add_constant(graph_.constant(weights)->cast(half_type(id)), graph_.value(weights).name);
    graph_.value(entry->second).is_narrowed = half_type(id) == DataType::Float16;
    set_input(graph_, id, 1, entry->second);
  }

  /// Only Concats and Reshapes lie between the two.
  bool is_piece_of_wide_output(ValueId value) const {
    constexpr int kLongestWay = 4;
    bool is_joined = graph_.node(graph_.producer(value).value()).as<Concat>() != nullptr;
    for (int step = 0; step < kLongestWay && !graph_.is_output(value); ++step) {
      const std::optional<NodeId> reader = graph_.only_user(value);
      if (!reader || !(graph_.node(*reader).as<Concat>() || graph_.node(*reader).as<Reshape>())) return false;
      is_joined |= graph_.node(*reader).as<Concat>() != nullptr;
      value = graph_.node(*reader).output();
    }
    return is_joined && graph_.is_output(value) && graph_.type(value).element == DataType::Float32;
  }

  void narrow_result(NodeId id, ValueId value) {
    const std::vector<NodeId>& readers = graph_.users(value);
    if (graph_.type(value).element != DataType::Float32 || graph_.is_output(value) || !allows_half(id) ||
        !std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return allows_half(reader); }))
      return;
    // It can then be written straight into that output.
    if (is_piece_of_wide_output(value)) return;
    if (std::all_of(readers.begin(), readers.end(),
                    [&](NodeId reader) { return only_quantizes(graph_, graph_.node(reader)); }) &&
        !readers.empty())
      need(value) = {WidthNeed::Kind::Stored,
                     "is only ever quantized, and rounding it twice would change its codes", true};
    if (!holds_for(id, need(value))) {
      if (half_type(id) == DataType::BFloat16) return set_storage(graph_, value, {DataType::BFloat16});
      // The model may itself round it last, and then an infinity in it is the model's.
      const Expr* expr = result_expr(graph_.node(id));
      graph_.value(value).is_narrowed =
          expr == nullptr || expr->empty() || expr->result().op != ScalarOp::RoundToHalf;
      set_storage(graph_, value, {DataType::Float16});
      return;
    }
    Decision decision = kFp16Range.declined(
        fmt::format("{} stays in FP32, because it {}", value_text(graph_, value), need(value).why));
    decision.extra_bytes = optimum_bytes(graph_, value) / 2 * static_cast<double>(1 + readers.size());
    graph_.origin(id).record(std::move(decision));
  }

  Graph& graph_;
  const BuildOptions& options_;
  const KnownRanges& ranges_;
  std::vector<NodeId> order_;
  std::vector<bool> allows_half_;
  std::vector<WidthNeed> needs_;
  std::map<std::pair<ValueId, DataType>, ValueId> half_weights_;
};

void widen_weights(Graph& graph, NodeId id, DataType stored) {
  const Node& node = graph.node(id);
  if (is_product(node) && graph.constant(node.inputs[1]) && graph.type(node.inputs[1]).element == stored)
    set_input(graph, id, 1,
              graph.add_constant(decoded_constant(graph, node.inputs[1]), graph.value(node.inputs[1]).name));
}

/// simplify() lets any node read a value in whatever storage it has. A subgraph's inputs have theirs fixed.
void convert_subgraph_inputs(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!node.as<If>() && !node.as<Loop>()) return;
  const Graph& inner = node.as<If>() ? *node.as<If>()->then_branch.graph : *node.as<Loop>()->body.graph;
  const int first = node.as<If>() ? 1 : 2, skipped = node.as<If>() ? 1 : 0;
  for (int input = first; input < std::ssize(node.inputs); ++input) {
    const Type& wanted = inner.type(inner.inputs()[input - skipped]);
    if (!same_storage(graph.type(node.inputs[input]), wanted))
      set_input(graph, id, input, add_conversion(graph, node.inputs[input], wanted, {}));
  }
}

/// Storing the result rounds it anyway.
void drop_final_rounding(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Expr* expr = result_expr(node);
  if (expr == nullptr || expr->empty() || expr->result().op != ScalarOp::RoundToHalf ||
      graph.type(node.output()).element != DataType::Float16)
    return;
  ExprBuilder builder;
  const Scalar rounded = builder.splice(*expr, {});
  Expr shorter = builder.finish({&builder, builder.term(rounded.term).args[0]});
  if (shorter.result().op == ScalarOp::Accumulator) shorter = {};
  graph.rewrite(id, with_result_expr(node.op, std::move(shorter)), node.inputs);
}

/// The products whose weights alone are quantized, with those codes.
std::map<NodeId, ValueId> weight_only_codes(const Graph& graph) {
  std::map<NodeId, ValueId> codes;
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (!node.as<MatMul>() || !graph.constant(node.inputs[1]) || graph.type(node.inputs[0]).quantization)
      continue;
    const Type& weights = graph.type(node.inputs[1]);
    if (weights.quantization && weights.element == DataType::Int8 && weights.rank() == 2 &&
        (weights.quantization->block > 0 || !has_channel_scales(weights) || weights.quantization->axis == 1))
      codes[id] = node.inputs[1];
  }
  return codes;
}

/// Weights that were found fit for FP16 get their codes back.
void restore_codes(Graph& graph, const std::map<NodeId, ValueId>& codes) {
  for (const auto& [id, weights] : codes) {
    const ValueId decoded = graph.node(id).inputs[1];
    if (graph.type(decoded).element != DataType::Float16) continue;
    set_input(graph, id, 1, weights);
    graph.value(weights).is_narrowed = true;
    std::erase_if(graph.origin(id).decisions,
                  [](const Decision& decision) { return decision.rule == "int8-form"; });
  }
}

void assign_storage(Graph& graph, const BuildOptions& options, Device device, const KnownRanges& ranges,
                    NarrowProducts products, const std::set<NodeId>& in_floats = {}) {
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    const LayerPrecision* pinned = pinned_precision(node, options);
    if (pinned != nullptr)
      graph.origin(id).record(kLayerPrecision.applied(
          fmt::format("{} asks for {}", in_quotes(pinned->pattern), name_of(pinned->precision))));
    const bool is_pinned_wide = pinned != nullptr && pinned->precision == Precision::Fp32;
    if (is_pinned_wide) widen_weights(graph, id, DataType::Float16);
    // A product with BF16 weights would round its data too.
    if (is_pinned_wide || (is_product(node) && graph.type(node.inputs[0]).element != DataType::BFloat16))
      widen_weights(graph, id, DataType::BFloat16);
  }
  apply_scales(graph, options, in_floats);
  if (!products.float8) spell_out_float8(graph);
  const auto codes = products.packed_weights ? weight_only_codes(graph) : std::map<NodeId, ValueId>();
  isolate_quantized_values(graph, options);
  for (const NodeId id : graph.order()) convert_subgraph_inputs(graph, id);
  HalfAssigner(graph, options, device, ranges).run();
  restore_codes(graph, codes);
  if (!products.bfloat16)
    for (const NodeId id : graph.order()) widen_weights(graph, id, DataType::BFloat16);
  explain_float_round_trips(graph);
  for (const NodeId id : graph.order()) drop_final_rounding(graph, id);
  // The kernels for recurrences take only floats.
  products.packed_weights = false;
  rewrite_subgraphs(graph, [&](Graph& inner) { assign_storage(inner, options, device, ranges, products); });
  remove_dead_code(graph);
  graph.validate();
}

}  // namespace

void assign_precision(Graph& graph, const BuildOptions& options, Device device,
                      const std::set<NodeId>& in_floats, NarrowProducts products) {
  assign_storage(graph, options, device, {options.ranges, &graph.seeded_ranges}, products, in_floats);
}

bool takes_scales(const BuildOptions& options) {
  return takes_scales(options.precision) ||
         std::ranges::any_of(options.layer_precisions,
                             [](const LayerPrecision& entry) { return takes_scales(entry.precision); });
}

bool may_use_halves(const BuildOptions& options) {
  return stores_halves(options.precision, options.device) ||
         std::ranges::any_of(options.layer_precisions, [&](const LayerPrecision& exception) {
           return stores_halves(exception.precision, options.device);
         });
}

}  // namespace pumice
