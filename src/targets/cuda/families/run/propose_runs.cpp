// x += block(x); x += block(x); ... -> one kernel, where nothing else reads what lies between.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/expr_builder.h"
#include "passes/precision/bounds.h"
#include "passes/precision/watch_overflow.h"
#include "targets/cuda/families/block/match_block.h"
#include "targets/cuda/families/block/prologue.h"
#include "targets/cuda/families/run/block_run.h"

namespace pumice::cuda {
namespace {

const Rule kBlockRun(
    "gpu-block-run",
    "Residual blocks in FP16 that follow each other, bottlenecks or pairs of 3x3s, run as one kernel where "
    "an "
    "image fits the registers of one multiprocessor and that is faster. Their inner widths may differ, and a "
    "first bottleneck may have a stride and a shortcut convolution.");

/// It bounds the work of planning a very deep network, whose runs gain nothing from being longer.
constexpr std::size_t kLongestRun = 64;
/// A sum that was made smaller still would lose the digits of its small values.
constexpr double kMostHeadroom = 256;

/// A block that a run may hold. Its epilogue is only what follows the residual sum.
struct Link : BlockMatch {
  /// Its prologue is a scale and a shift that FP16 holds to its full precision.
  bool has_half_prologue = false;
};
using Links = std::span<const Link>;

/// f, if the block's epilogue is f(sum + its input).
std::optional<Expr> after_residual(const BlockMatch& match) {
  Expr expr = match.epilogue;
  auto is_sum = [&](int term) { return expr.terms[term].op == ScalarOp::Accumulator; };
  auto is_input = [&](int term) {
    return expr.terms[term].op == ScalarOp::Operand &&
           match.last->inputs[expr.terms[term].index] == match.input;
  };
  std::optional<std::size_t> residual;
  for (std::size_t i = 0; i < expr.terms.size(); ++i) {
    const std::vector<int>& args = expr.terms[i].args;
    if (std::none_of(args.begin(), args.end(), is_sum)) continue;
    if (residual || expr.terms[i].op != ScalarOp::Add || std::none_of(args.begin(), args.end(), is_input))
      return std::nullopt;
    residual = i;
  }
  if (!residual) return std::nullopt;
  expr.terms[*residual] = {.op = ScalarOp::Accumulator};
  ExprBuilder e;
  return e.finish(e.splice(expr, [](const Term&, std::span<const Scalar>) { return std::nullopt; }));
}

bool fits_halves(const BlockPrologue& scale_and_shift) {
  constexpr float kLeastNormal = 0x1p-14F, kGreatest = 65504;
  const std::vector<float>&scales = scale_and_shift.operands.at(0), &shifts = scale_and_shift.operands.at(1);
  auto is_held = [](float value) { return std::abs(value) <= kGreatest; };
  auto is_precise = [&](float value) {
    return value == 0 || (std::abs(value) >= kLeastNormal && is_held(value));
  };
  return std::all_of(scales.begin(), scales.end(), is_precise) &&
         std::all_of(shifts.begin(), shifts.end(), is_held);
}

std::optional<Link> link_of(const Graph& graph, BlockMatch match) {
  const BlockShape& shape = match.shape;
  if (shape.is_depthwise || match.obstacle || match.middle->as<Conv>()->window.pads_begin != Shape{1, 1})
    return std::nullopt;
  if (!shape.has_shortcut) {
    std::optional<Expr> rest = after_residual(match);
    if (!rest || shape.stride != 1 || shape.inputs != shape.outputs || shape.height != shape.out_height ||
        shape.width != shape.out_width)
      return std::nullopt;
    match.epilogue = std::move(*rest);
  } else if (match.shortcut && turns_infinities_both_ways(graph, *match.last) &&
             turns_infinities_both_ways(graph, graph.node(*match.shortcut))) {
    // The shortcut's result is never stored, so it cannot overflow.
    match.epilogue = without_shown_infinities(match.epilogue);
  }
  if (match.epilogue.terms.size() == 1 && match.epilogue.result().op == ScalarOp::Accumulator)
    match.epilogue = {};

  Link link{std::move(match)};
  if (std::optional<BlockPrologue> simple = as_scale_and_shift(link.prologue)) {
    link.prologue = std::move(*simple);
    link.has_half_prologue = fits_halves(link.prologue);
  }
  return link;
}

Expr activation_of(const Node* conv) { return without_shown_infinities(conv->as<Conv>()->epilogue); }

/// A run has one code for an activation of all its blocks, so it shows infinities if any of them must.
Expr fullest(const auto& blocks, const auto& activation_in) {
  const auto terms = [&](const auto& block) { return std::invoke(activation_in, block).terms.size(); };
  return std::invoke(activation_in, *std::ranges::max_element(blocks, {}, terms));
}

/// Whether `next` alone reads the result of the chain, and can share its code.
bool continues(const Graph& graph, Links chain, const Link& next) {
  const Link& last = chain.back();
  const ValueId stream = graph.node(last.ending).output();
  const std::vector<NodeId>& users = graph.users(stream);
  auto is_in_next = [&](NodeId user) { return user == next.nodes.front() || user == next.ending; };
  auto reads_stream = [&](const Term& term) {
    return term.op == ScalarOp::Operand && next.last->inputs[term.index] == stream;
  };
  return !next.shortcut && !graph.is_output(stream) && std::all_of(users.begin(), users.end(), is_in_next) &&
         std::none_of(next.epilogue.terms.begin(), next.epilogue.terms.end(), reads_stream) &&
         graph.type(stream).element == DataType::Float16 && is_block_activation(last.epilogue) &&
         without_shown_infinities(last.epilogue) == without_shown_infinities(chain.front().epilogue) &&
         next.prologue.expr == last.prologue.expr && activation_of(next.first) == activation_of(last.first) &&
         next.shape.is_basic == last.shape.is_basic &&
         (next.shape.is_basic || activation_of(next.middle) == activation_of(last.middle));
}

std::vector<std::vector<Link>> find_chains(const Lowering& lowering) {
  const Graph& graph = lowering.graph();
  std::vector<std::vector<Link>> chains;
  std::map<ValueId, std::size_t> chain_that_makes;
  for (const NodeId id : lowering.order()) {
    std::optional<BlockMatch> match = match_block(lowering, id);
    if (!match) match = match_basic_block(lowering, id);
    std::optional<Link> link = match ? link_of(graph, std::move(*match)) : std::nullopt;
    if (!link) continue;
    const auto before = chain_that_makes.find(link->input);
    const bool joins = before != chain_that_makes.end() && continues(graph, chains[before->second], *link);
    const std::size_t index = joins ? before->second : chains.size();
    if (!joins) chains.emplace_back();
    chain_that_makes[graph.node(link->ending).output()] = index;
    chains[index].push_back(std::move(*link));
  }
  return chains;
}

RunShape run_shape(Links links) {
  RunShape run{.has_half_prologue = true};
  for (const Link& link : links)
    run.blocks.push_back(link.shape), run.has_half_prologue &= link.has_half_prologue;
  const std::size_t operands = std::max<std::size_t>(links.front().prologue.operands.size(), 1);
  run.pair_words = run.has_half_prologue ? 2 : 2 * static_cast<int>(std::bit_ceil(operands));
  return run;
}

std::vector<RunTiling> tilings_of(const Lowering& lowering, Links links) {
  return run_tilings(run_shape(links), lowering.storage(), lowering.target());
}

Layer run_layer(const Lowering& lowering, Links links) {
  auto append = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
  const Graph& graph = lowering.graph();
  Layer run = block_layer(lowering, links.front());
  for (const Link& link : links.subspan(1)) {
    Layer block = block_layer(lowering, link);
    std::erase_if(block.inputs, [&](const auto& input) { return input.name == run.outputs.front().name; });
    append(run.nodes, block.nodes);
    append(run.decisions, block.decisions);
    append(run.inputs, block.inputs);
    run.outputs = block.outputs;
    run.operations += block.operations;
    // The stream would be written once and read twice.
    run.bytes +=
        block.bytes - 3 * static_cast<double>(lowering.storage().optimum(graph.type(link.input).bytes()));
  }
  run.name = fmt::format("{}+...+{}", lowering.layer_of(graph.node(links.front().nodes.front())).name,
                         lowering.layer_of(graph.node(links.back().ending)).name);
  return run;
}

Obstacle lower_run(Lowering& lowering, Links links) {
  const Graph& graph = lowering.graph();
  const std::vector<RunTiling> tilings = tilings_of(lowering, links);
  if (const BlockShape& shape = links.front().shape; tilings.empty())
    return fmt::format("an image of {}x{}x{} and the weights of its blocks do not fit one multiprocessor",
                       lowering.storage().most(shape.out_height), lowering.storage().most(shape.out_width),
                       shape.outputs);
  const auto problem = std::make_shared<RunProblem>(
      RunProblem{.shape = run_shape(links),
                 .activation = fullest(links.first(links.size() - 1), &Link::epilogue),
                 .input = block_input(lowering, links.front())});
  for (const Link& link : links)
    problem->blocks.push_back(
        {link.prologue, block_layer_of(graph, *link.first), block_layer_of(graph, *link.middle),
         block_layer_of(graph, *link.last),
         link.shortcut ? block_layer_of(graph, graph.node(*link.shortcut)) : BlockLayer{}});
  for (BlockLayer RunBlock::*layer : {&RunBlock::first, &RunBlock::middle}) {
    const Expr shared =
        fullest(problem->blocks, [&](const RunBlock& block) { return (block.*layer).activation; });
    for (RunBlock& block : problem->blocks) (block.*layer).activation = shared;
  }
  problem->epilogue = block_epilogue(lowering, links.back(), std::vector<float>(links.back().shape.outputs));
  for (std::size_t i = 0; i < links.size(); ++i) {
    const double gain = problem->shrinks(i) ? greatest_gain(problem->blocks[i], links[i].shape) : 1;
    if (!(gain < kMostHeadroom)) return "its weights are so large that the kernel's FP16 sums could overflow";
    while (problem->headroom < gain) problem->headroom *= 2;
  }

  std::vector<Candidate> candidates;
  for (const RunTiling& tiling : tilings)
    candidates.push_back({.label = fmt::format("run of {} blocks {} warps", links.size(), tiling.warps),
                          .estimated_us = tiling.estimated_us,
                          .padded_operations = 4096 * tiling.products,
                          .write = [=](Storage& into) { return write_block_run(problem, tiling, into); }});
  lowering.add_job(run_layer(lowering, links), std::move(candidates));
  return std::nullopt;
}

/// Where the pieces of a chain that are worth proposing start and end. Each is as long as it can be, from the
/// first block on or from the second, since a first block with a shortcut may be faster alone.
std::set<std::pair<std::size_t, std::size_t>> pieces_of(const Lowering& lowering, Links chain) {
  std::set<std::pair<std::size_t, std::size_t>> pieces;
  for (std::size_t start : {0, 1}) {
    while (start + 2 <= chain.size()) {
      const auto fits = [&](std::size_t count) {
        return count <= std::min(kLongestRun, chain.size() - start) &&
               !tilings_of(lowering, chain.subspan(start, count)).empty();
      };
      std::size_t count = 2;
      while (fits(count + 1)) ++count;
      pieces.emplace(start, start + count);
      start += fits(count) ? count : 1;
    }
  }
  return pieces;
}

}  // namespace

void propose_runs(Lowering& lowering) {
  for (const std::vector<Link>& chain : find_chains(lowering)) {
    for (const auto& [start, end] : pieces_of(lowering, chain)) {
      const Links links = Links(chain).subspan(start, end - start);
      std::vector<NodeId> nodes;
      for (const Link& link : links) std::ranges::copy(link.all_nodes(), std::back_inserter(nodes));
      lowering.propose(kBlockRun, links.back().ending, nodes, [&] { return lower_run(lowering, links); });
    }
  }
}

}  // namespace pumice::cuda
