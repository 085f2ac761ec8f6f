// pool(x) -> pool(pool(x)), each with a window of at most 8.
#include <fmt/core.h>

#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// One axis of one pool.
struct PoolStep {
  std::int64_t window = 1, stride = 1, before = 0, after = 0;
};
using PoolSteps = std::vector<PoolStep>;

/// Windows that tile `size`. Where it has no factor of up to 8, the last is filled up with padding.
PoolSteps tiling_steps(std::int64_t size) {
  PoolSteps steps;
  while (size > 1) {
    std::int64_t window = std::min(size, kWidestPool);
    while (size % window != 0) --window;
    if (window == 1) window = ceil_div(size, ceil_div(size, kWidestPool));
    steps.push_back({window, window, 0, round_up(size, window) - size});
    size = ceil_div(size, window);
  }
  return steps;
}

/// The largest of overlapping maxima is the maximum of all that they cover.
PoolSteps sliding_steps(std::int64_t window, std::int64_t stride, std::int64_t before, std::int64_t after) {
  PoolSteps steps;
  for (std::int64_t left = std::max<std::int64_t>(ceil_div(window - 1, kWidestPool - 1), 1); left > 0;
       --left) {
    const PoolStep step{ceil_div(window - 1, left) + 1, left == 1 ? stride : 1, ceil_div(before, left),
                        ceil_div(after, left)};
    window -= step.window - 1;
    before -= step.before;
    after -= step.after;
    steps.push_back(step);
  }
  return steps;
}

std::string add_pools(Replacement& r, std::string x, bool is_max, PoolSteps down, PoolSteps across) {
  const std::size_t count = std::max({down.size(), across.size(), std::size_t{1}});
  down.resize(count);
  across.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    Attributes attributes{{"kernel_shape", Ints{down[i].window, across[i].window}},
                          {"strides", Ints{down[i].stride, across[i].stride}},
                          {"pads", Ints{down[i].before, across[i].before, down[i].after, across[i].after}}};
    if (!is_max) attributes["count_include_pad"] = std::int64_t{1};
    x = r.add(is_max ? "MaxPool" : "AveragePool", {x}, std::move(attributes));
  }
  return x;
}

std::int64_t covered_by(const PoolSteps& steps) {
  std::int64_t size = 1;
  for (const PoolStep& step : steps) size *= step.window;
  return size;
}

std::string pools_text(const PoolSteps& down, const PoolSteps& across) {
  return fmt::format("it becomes {} pool(s) with windows of at most 8",
                     std::max({down.size(), across.size(), std::size_t{1}}));
}

bool reduces_whole_map(const Preparation& p, const EditNode& node) {
  if (is_one_of(node, {"GlobalAveragePool", "GlobalMaxPool"})) return true;
  std::optional<Ints> axes = is_one_of(node, {"ReduceMean", "ReduceMax", "ReduceSum"})
                                 ? p.known_list(node, "axes", 1)
                                 : std::nullopt;
  if (!axes) return false;
  for (std::int64_t& axis : *axes) axis = (axis + 4) % 4;
  return *axes == Ints{2, 3} || *axes == Ints{3, 2};
}

/// `window` is the whole map, or tiles it.
Outcome pool_by_tiles(Preparation& p, const EditNode& node, const Ints& window) {
  const PoolSteps down = tiling_steps(window[0]), across = tiling_steps(window[1]);
  const bool is_max = node.op_type.find("Max") != std::string::npos;
  Replacement r(p, node);
  std::string y = add_pools(r, node.input(0), is_max, down, across);
  const std::int64_t summed = covered_by(down) * covered_by(across),
                     wanted = node.is("ReduceSum") ? 1 : window[0] * window[1];
  if (!is_max && summed != wanted) y = r.times(y, static_cast<float>(summed) / static_cast<float>(wanted));
  r.finish(node.integer("keepdims", 1) == 0 ? r.add("Flatten", {y}) : y);
  return pools_text(down, across);
}

Outcome average_as_convolution(Preparation& p, const EditNode& pool, const Ints& window,
                               const Sliding& sliding) {
  if (sliding.pads != Ints(4) && pool.integer("count_include_pad", 0) == 0) return std::nullopt;
  Convolution conv(p.shape(pool.input(0))[1], 1, window[0], window[1]);
  static_cast<Sliding&>(conv) = sliding;
  conv.groups = conv.filters();
  std::fill(conv.weights.begin(), conv.weights.end(), 1 / static_cast<float>(window[0] * window[1]));
  if (std::optional<std::string> why = conv.obstacle(p.shape(pool.input(0))[3])) return p.decline(pool, *why);
  Replacement r(p, pool);
  r.finish(add_convolution(r, pool.input(0), conv));
  return "it becomes a depthwise Conv with fixed weights";
}

Outcome split_pool(Preparation& p, const EditNode& node) {
  if (!p.falls_back(node) || !p.is_image(node.input(0)) || node.outputs.size() != 1) return std::nullopt;
  const Ints map{p.shape(node.input(0))[2], p.shape(node.input(0))[3]};
  if (reduces_whole_map(p, node)) return pool_by_tiles(p, node, map);
  if (!is_one_of(node, {"AveragePool", "MaxPool"})) return std::nullopt;
  const Ints window = node.integers("kernel_shape");
  const Sliding sliding = sliding_of(p, node, window);
  if (std::max(window[0], window[1]) <= kWidestPool || sliding.dilations != Ints{1, 1}) return std::nullopt;
  if (window == map && sliding.pads == Ints(4)) return pool_by_tiles(p, node, map);
  if (node.integer("ceil_mode", 0) != 0 && sliding.strides != Ints{1, 1})
    return p.decline(node, "its ceil_mode has no equal in smaller pools");
  if (window == sliding.strides && sliding.pads == Ints(4) &&
      covered_by(tiling_steps(window[0])) == window[0] && covered_by(tiling_steps(window[1])) == window[1])
    return pool_by_tiles(p, node, window);
  if (node.is("AveragePool")) return average_as_convolution(p, node, window, sliding);
  const PoolSteps down = sliding_steps(window[0], sliding.strides[0], sliding.pads[0], sliding.pads[2]);
  const PoolSteps across = sliding_steps(window[1], sliding.strides[1], sliding.pads[1], sliding.pads[3]);
  Replacement r(p, node);
  r.finish(add_pools(r, node.input(0), true, down, across));
  return pools_text(down, across);
}

}  // namespace

const DlaRewrite kSplitPool{{"prepare-pool",
                             "A global pool, a reduction over the height and the width, or a pool wider than "
                             "8, becomes a chain of pools that "
                             "the DLA takes, or a depthwise convolution."},
                            split_pool};

}  // namespace pumice::prepare
