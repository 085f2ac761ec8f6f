// Pools, reductions, elementwise layers, and the two kinds of Loops that the NVDLA has an engine for.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "passes/rewriting.h"
#include "targets/nvdla/compiler/elementwise.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/compiler/pooling.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

/// For an engine that keeps the format.
View destination_like(Lowering& lowering, const View& input) {
  return input.format == lowering.result_format()
             ? lowering.destination()
             : lowering.assembler.scratch(lowering.result_extent(), input.format);
}

/// The taps that lie in `counted` are what each window is divided by.
MeanAxis mean_axis(const Sweep& sweep, Field outputs, Interval counted) {
  MeanAxis axis{sweep};
  for (Field output = 0; output < outputs; ++output) {
    Field taps = 0;
    for (Field tap = 0; tap < sweep.taps; ++tap) {
      const Field at = output * sweep.stride + tap * sweep.dilation - sweep.pad;
      if (at >= counted.first && at < counted.end()) ++taps;
    }
    if (taps == 0) refuse(kLimitRule, "one of its windows lies wholly in the padding, and has no mean");
    axis.divisors.push_back(static_cast<double>(taps));
  }
  return axis;
}

bool is_coordinate(const Term& term, Field axis) {
  return term.op == ScalarOp::Coordinate && term.index == axis;
}

/// The one Load that the body gives, or squares.
const Term* only_load(const Loops& loops, bool is_squared) {
  const Term* term = &loops.body.result();
  if (is_squared) {
    if (term->op != ScalarOp::Mul || term->args[0] != term->args[1]) return nullptr;
    term = &loops.body.terms[term->args[0]];
  }
  return term->op == ScalarOp::Load && term->args.size() == loops.shape.size() ? term : nullptr;
}

/// How often each axis repeats its elements, if that is all that the Loops does.
std::optional<Ints> repeats_of(const Graph& graph, const Node& node) {
  const Loops& loops = *node.as<Loops>();
  const Term* load = loops.reduced.empty() && loops.epilogue.empty() ? only_load(loops, false) : nullptr;
  if (load == nullptr || node.inputs.size() != 1) return std::nullopt;
  const std::vector<Term>& terms = loops.body.terms;
  Ints repeats;
  for (Field axis = 0; axis < std::ssize(load->args); ++axis) {
    const Term& at = terms[load->args[axis]];
    const bool is_divided = axis >= 2 && at.op == ScalarOp::Div && is_coordinate(terms[at.args[0]], axis) &&
                            terms[at.args[1]].op == ScalarOp::Constant;
    if (!is_divided && !is_coordinate(at, axis)) return std::nullopt;
    repeats.push_back(is_divided ? terms[at.args[1]].integer : 1);
    if (graph.type(node.inputs[0]).shape[axis] * repeats.back() != loops.shape[axis]) return std::nullopt;
  }
  return repeats;
}

/// Whether `at` is channel + tap - (size - 1) / 2.
bool is_centred_channel(const Loops& loops, const Term& at, Field size) {
  const std::vector<Term>& terms = loops.body.terms;
  const bool is_shifted = at.op == ScalarOp::Sub && terms[at.args[1]].op == ScalarOp::Constant;
  const Term& sum = is_shifted ? terms[at.args[0]] : at;
  return (is_shifted ? terms[at.args[1]].integer : 0) == (size - 1) / 2 && sum.op == ScalarOp::Add &&
         is_coordinate(terms[sum.args[0]], 1) && is_coordinate(terms[sum.args[1]], std::ssize(loops.shape));
}

}  // namespace

std::optional<std::pair<Field, Function>> as_lrn(const Node& node) {
  const Loops& loops = *node.as<Loops>();
  if (node.inputs.size() != 1 || loops.reduced.size() != 1 || !loops.reduced[0].is_static() ||
      loops.reducer != Reducer::Sum || loops.epilogue.empty() || loops.epilogue.result().op != ScalarOp::Mul)
    return std::nullopt;
  const Term* load = only_load(loops, true);
  if (load == nullptr) return std::nullopt;
  const Field size = loops.reduced[0].value();
  for (Field axis = 0; axis < std::ssize(load->args); ++axis) {
    const Term& at = loops.body.terms[load->args[axis]];
    if (!(axis == 1 ? is_centred_channel(loops, at, size) : is_coordinate(at, axis))) return std::nullopt;
  }
  const std::vector<Term>& terms = loops.epilogue.terms;
  const std::vector<int>& factors = loops.epilogue.result().args;
  const auto sum = std::find_if(terms.begin(), terms.end(),
                                [](const Term& term) { return term.op == ScalarOp::Accumulator; });
  if (terms[factors[0]].op != ScalarOp::Operand || sum == terms.end()) return std::nullopt;
  const std::optional<Function> factor =
      function_between(loops.epilogue, static_cast<int>(sum - terms.begin()), factors[1]);
  return factor ? std::optional(std::pair(size, *factor)) : std::nullopt;
}

View lower_loops(Lowering& lowering, const Node& node) {
  Assembler& assembler = lowering.assembler;
  if (const auto lrn = as_lrn(node)) {
    const View input = lowering.read(node.inputs[0]), output = lowering.destination();
    normalise_across_channels(assembler, input, lrn->first, lrn->second, output);
    return output;
  }
  const std::optional<Ints> repeats = repeats_of(lowering.graph, node);
  if (!repeats) {
    const std::string kind =
        node.origin.sources.empty() ? "layer" : printable(node.origin.sources[0].op_type);
    refuse(kOperatorRule,
           fmt::format("the NVDLA has no engine for this {}{}", kind,
                       kind == "Resize" || kind == "Upsample"
                           ? ": it enlarges only by repeating rows and columns a whole number of times"
                           : ""));
  }
  const Field down = repeats->size() == 4 ? (*repeats)[2] : 1, across = repeats->back();
  const View input = in_format(assembler, lowering.read(node.inputs[0]), lowering.result_format());
  const View output = lowering.destination();
  interleave(assembler, std::vector<View>(down * across, input), down, across, output);
  return output;
}

View lower_pointwise(Lowering& lowering, const Node& /*node*/) {
  const Chain chain = lowering.chain();
  const View input = lowering.read(chain.source.value()), output = lowering.destination();
  apply_steps(lowering.assembler, input, chain.steps, output);
  return output;
}

View lower_pool(Lowering& lowering, const Node& node) {
  const Pool& pool = *node.as<Pool>();
  const View input = lowering.read(node.inputs[0]);
  const auto [y, x] = sweeps_of(pool.window, pool.filter);
  if (pool.reducer == Reducer::Max) {
    const View output = destination_like(lowering, input);
    pool_extremes(lowering.assembler, input, PoolMode::Max, y, x, output);
    return output;
  }
  const auto counted = [&](Field size, Field before, const Dim& after) {
    return pool.mean_counts_padding ? Interval{-before, before + size + after.value()} : Interval{0, size};
  };
  const Shape& ends = pool.window.pads_end;
  const View output = lowering.destination();
  pool_means(
      lowering.assembler, input,
      mean_axis(y, output.extent.height, counted(input.extent.height, y.pad, ends.size() == 2 ? ends[0] : 0)),
      mean_axis(x, output.extent.width, counted(input.extent.width, x.pad, ends.back())), output);
  return output;
}

View lower_reduce(Lowering& lowering, const Node& node) {
  const Reduce& reduce = *node.as<Reduce>();
  if (reduce.axes.empty() || reduce.axes[0] < 2)
    refuse(kOperatorRule, "it reduces the batch or the channels, and the NVDLA pools only rows and columns");
  if (reduce.reducer == Reducer::Product)
    refuse(kOperatorRule, "it takes a product, and the NVDLA's pools do not");
  const View input = lowering.read(node.inputs[0]);
  const Extent extent = lowering.result_extent();
  const Sweep y{input.extent.height / extent.height}, x{input.extent.width / extent.width};
  if (reduce.reducer == Reducer::Max || reduce.reducer == Reducer::Min) {
    const View output = destination_like(lowering, input);
    pool_extremes(lowering.assembler, input, reduce.reducer == Reducer::Max ? PoolMode::Max : PoolMode::Min,
                  y, x, output);
    return output;
  }
  const auto whole = [&](const Sweep& sweep, Field outputs) {
    return MeanAxis{
        sweep,
        std::vector<double>(outputs, static_cast<double>(reduce.reducer == Reducer::Mean ? sweep.taps : 1))};
  };
  const View output = lowering.destination();
  pool_means(lowering.assembler, input, whole(y, extent.height), whole(x, extent.width), output);
  return output;
}

}  // namespace pumice::nvdla
