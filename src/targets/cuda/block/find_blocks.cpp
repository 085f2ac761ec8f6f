#include "targets/cuda/block/find_blocks.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "targets/cuda/block/match_block.h"

namespace pumice::cuda {
namespace {

const Rule kWholeBlock(
    "gpu-block",
    "A 1x1, a 3x3 and a 1x1 convolution in FP16 run as one kernel where they fit on chip and the cost model "
    "finds that faster, so nothing between them reaches memory. A depthwise 3x3 needs no 1x1 before it. A "
    "dense block also takes in the batch norm, channel selection and activation before it, and a "
    "shortcut convolution beside it.");

/// Both times are rough, and a block cannot be taken apart again when the kernels are timed.
constexpr double kShareToGain = 0.95;

void lower_block(Lowering& lowering, const BlockMatch& match, const std::vector<BlockPlan>& plans,
                 const Decision& decision) {
  const Graph& graph = lowering.graph();
  const Shape& pads = match.middle->as<Conv>()->window.pads_begin;
  const auto problem = std::make_shared<BlockProblem>(BlockProblem{
      .shape = match.shape,
      .input = block_input(lowering, match),
      .pad_y = pads[0],
      .pad_x = pads[1],
      .prologue = match.prologue,
      .first = match.first != nullptr ? block_layer_of(graph, *match.first) : BlockLayer{},
      .middle = block_layer_of(graph, *match.middle),
      .last = block_layer_of(graph, *match.last),
      .shortcut = match.shortcut ? block_layer_of(graph, graph.node(*match.shortcut)) : BlockLayer{}});
  std::vector<float> bias = problem->last.bias;
  for (std::int64_t k = 0; k < std::ssize(bias); ++k) bias[k] += problem->shortcut.bias_of(k);
  problem->epilogue = block_epilogue(lowering, match, std::move(bias));

  Layer layer = block_layer(lowering, match);
  layer.decisions.push_back(decision);

  std::vector<Candidate> candidates;
  for (const BlockPlan& plan : plans)
    candidates.push_back(
        {.label = plan.label,
         .estimated_us = plan.estimated_us,
         .padded_operations = plan.padded_operations,
         .write = [problem, write = plan.write](Storage& into) { return write(problem, into); },
         .kind = plan.label});
  lowering.add_job(std::move(layer), std::move(candidates));
}

std::vector<BlockPlan> plans_of(const Lowering& lowering, const BlockShape& shape) {
  return (shape.is_depthwise ? depthwise_block_plans : dense_block_plans)(shape, lowering.storage(),
                                                                          lowering.target());
}

double best_plan_us(const std::vector<BlockPlan>& plans) {
  double best = INFINITY;
  for (const BlockPlan& plan : plans) best = std::min(best, plan.estimated_us);
  return best;
}

/// Pruning gives each block widths of its own, and so code of its own, which every multiprocessor must fetch
/// anew. Where padding costs less than that, blocks that differ only in their inner widths are padded to the
/// same.
class SharedShapes {
 public:
  explicit SharedShapes(const Lowering& lowering) : lowering_(lowering) {}

  /// The shape that the block's kernel is to have. It is final once all the blocks have been added.
  std::shared_ptr<const BlockShape> add(const BlockShape& shape, double own_us) {
    constexpr double kColdCodeMicroseconds = 0.3;
    for (Group& group : groups_) {
      BlockShape widest = shape;
      widest.first = group.shape->first, widest.middle = group.shape->middle;
      if (shape.is_depthwise || widest != *group.shape) continue;
      widest.first = std::max(widest.first, shape.first),
      widest.middle = std::max(widest.middle, shape.middle);
      const double padded_us = best_plan_us(plans_of(lowering_, widest));
      if (padded_us > (group.own_us + own_us) / (group.blocks + 1) + kColdCodeMicroseconds) continue;
      *group.shape = widest, group.own_us += own_us, ++group.blocks;
      return group.shape;
    }
    return groups_.emplace_back(Group{std::make_shared<BlockShape>(shape), own_us}).shape;
  }

 private:
  struct Group {
    std::shared_ptr<BlockShape> shape;
    /// The sum of its blocks' times without padding.
    double own_us = 0;
    int blocks = 1;
  };

  const Lowering& lowering_;
  std::vector<Group> groups_;
};

/// Claims the block, or says why not.
std::optional<std::string> try_block(const Lowering& lowering, const BlockMatch& match, SharedShapes& shapes,
                                     Regions& regions) {
  if (auto obstacle = block_obstacle(lowering, match)) return obstacle;
  const std::vector<BlockPlan> plans = plans_of(lowering, match.shape);
  if (plans.empty())
    return fmt::format("its block of {}, {} and {} channels does not fit in {}", match.shape.inputs,
                       match.shape.middle, match.shape.outputs,
                       match.shape.is_depthwise ? "registers" : "shared memory");
  const double apart = separate_kernels_us(lowering, match);
  const double together = best_plan_us(plans);
  const std::string both =
      fmt::format("its block takes {:.1f} us as one kernel and {:.1f} us as {} (estimated)", together, apart,
                  match.nodes.size());
  if (together > kShareToGain * apart) return both;
  regions.claim(
      {match.all_nodes(), match.ending, [=, shape = shapes.add(match.shape, together)](Lowering& into) {
         lower_block(into, match, plans_of(into, *shape), kWholeBlock.applied(both));
       }});
  return std::nullopt;
}

}  // namespace

void find_blocks(const Lowering& lowering, Regions& regions) {
  find_block_runs(lowering, regions);
  SharedShapes shapes(lowering);
  for (const NodeId id : lowering.graph().order())
    if (const std::optional<BlockMatch> match = match_block(lowering.graph(), regions, id))
      if (std::optional<std::string> refusal = try_block(lowering, *match, shapes, regions))
        regions.decline(*match->middle, kWholeBlock.declined(std::move(*refusal)));
}

}  // namespace pumice::cuda
