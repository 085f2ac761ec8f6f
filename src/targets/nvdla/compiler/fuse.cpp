#include "targets/nvdla/compiler/fuse.h"

#include <fmt/core.h>

#include <algorithm>

#include "passes/fuse_pointwise.h"
#include "passes/rewriting.h"
#include "targets/nvdla/compiler/elementwise.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/plan_sdp.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

/// Tries a proposal's elementwise steps on SDP. A later fusion may yet bring the scale that its result lacks,
/// so one stands in for it.
class FusionTrial {
 public:
  FusionTrial(const Graph& graph, const Hardware& hardware, const BuildOptions& options)
      : graph_(graph), hardware_(hardware), options_(options), scales_(graph, options.calib, hardware) {}

  void check(const Node& fused) const {
    if (fused.as<Loops>()) {
      if (!as_lrn(fused))
        refuse(kElementwiseRule, "only a convolution's result passes through SDP on its way to memory");
      return;
    }
    check_operator(graph_, fused);
    const bool is_int8 = wants_int8(graph_, fused, hardware_, options_);
    const bool has_scale = scales_.of(fused.output()).has_value();
    const Format output = format_of(fused.output(), is_int8, {Precision::Int8, 1.0F / 16});
    const Extent extent = checked_extent(graph_, fused.output());
    Assembler assembler(hardware_, true);
    Chain chain = chain_of(graph_, fused, extent);
    const bool maps_codes =
        chain.source && graph_.type(*chain.source).quantization && graph_.type(fused.output()).quantization;
    for (Step& step : chain.steps) {
      if (step.jumps && !maps_codes) refuse(kLookupRule, "the model rounds the value between them");
      if (!step.operand) continue;
      if (is_int8 && has_scale && !scales_.of(*step.operand))
        refuse(kPrecisionRule,
               fmt::format("{} has no scale to be stored with", value_text(graph_, *step.operand)));
      if (graph_.type(*step.operand).rank() != graph_.type(fused.output()).rank())
        refuse(kElementwiseRule, fmt::format("{} has no batch", value_text(graph_, *step.operand)));
      check_operand(graph_, *step.operand, checked_extent(graph_, *step.operand), extent);
      step.tensor = assembler.scratch(extent, format_of(*step.operand, is_int8, output));
    }
    if (chain.source) {
      apply_steps(assembler, assembler.scratch(extent, format_of(*chain.source, is_int8, output)),
                  chain.steps, assembler.scratch(extent, output));
    } else {
      plan_sdp(assembler, typical_sums(extent, output), chain.steps, extent, output);
    }
  }

 private:
  Format format_of(ValueId value, bool is_int8, const Format& stand_in) const {
    return is_int8 ? scales_.of(value).value_or(stand_in) : Format{};
  }

  static Incoming typical_sums(Extent extent, const Format& output) {
    const auto each = [&](double number) { return std::vector<double>(extent.channels, number); };
    return {each(0), each(output.is_integer() ? output.scale / 1024 : 1), each(output.scale),
            output.scale * 0x1p16, true};
  }

  const Graph& graph_;
  const Hardware& hardware_;
  const BuildOptions& options_;
  Scales scales_;
};

/// reshape(transpose(reshape(x))) that only swaps two factors of the channels -> gather(x)
bool shuffle_to_gather(Graph& graph, NodeId id, const Compiler::Offered& offered) {
  const Node& merge = graph.node(id);
  const Node* swap = merge.as<Reshape>() ? producer_as<Transpose>(graph, merge.inputs[0]) : nullptr;
  const Node* split = swap != nullptr ? producer_as<Reshape>(graph, swap->inputs[0]) : nullptr;
  if (split == nullptr || (offered && !(offered(merge) && offered(*swap) && offered(*split)))) return false;
  const ValueId data = split->inputs[0], swapped = merge.inputs[0];
  const Shape &shape = graph.type(data).shape, &parts = graph.type(split->output()).shape;
  Ints order = swap->as<Transpose>()->order;
  if (order.size() < 3 || shape.size() < 2) return false;
  std::swap(order[1], order[2]);
  if (!std::is_sorted(order.begin(), order.end()) || graph.type(merge.output()).shape != shape ||
      parts[0] != shape[0] || !shape[1].is_static() || parts[1] * parts[2] != shape[1] ||
      !keeps_values(graph.type(data), graph.type(swapped)) ||
      !keeps_values(graph.type(data), graph.type(split->output())))
    return false;
  const Field groups = parts[1].value(), members = parts[2].value();
  Ints sources;
  for (Field channel = 0; channel < groups * members; ++channel)
    sources.push_back(channel % groups * members + channel / groups);
  graph.rewrite(id, Gather{1}, {data, graph.add_constant(int64_tensor({groups * members}, sources))});
  remove_unread(graph, swapped, id);
  return true;
}

}  // namespace

void fuse_layers(Graph& graph, const Hardware& hardware, const BuildOptions& options,
                 const Compiler::Offered& offered) {
  rewrite_each_node(graph, [&](NodeId id) { return shuffle_to_gather(graph, id, offered); });
  const FusionTrial trial(graph, hardware, options);
  const EpilogueCheck check = [&](const Graph& within, const Node& fused) -> std::optional<Decision> {
    try {
      if (&within != &graph || (offered && !offered(fused)))
        refuse(kElementwiseRule, "a part of it is for another device");
      trial.check(fused);
    } catch (Refusal& refusal) {
      refusal.decision.why = fmt::format("{}: {}", kNotFused, refusal.decision.why);
      return std::move(refusal.decision);
    }
    return std::nullopt;
  };
  fuse_epilogues(graph, check);
  fuse_pointwise_where(graph, check);
  remove_dead_code(graph);
}

}  // namespace pumice::nvdla
