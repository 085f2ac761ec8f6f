// A product, and the views that copy its result into another order -> the product writing that order.
#include <fmt/core.h>

#include <algorithm>

#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"
#include "targets/cuda/lowering/siblings.h"

namespace pumice::cuda {
namespace {

const Rule kInterleavedResult(
    "gpu-interleaved-result",
    "A convolution or a matrix product writes its result in the order that a later Reshape wants, as "
    "after a transposed convolution, where that is faster than a copy.");

/// Nothing unless the channels, and nothing else, fill some neighbouring axes of `place`.
std::optional<MatrixView> as_channels_of_pixels(const View& place, const Shape& result, int channel_axis) {
  const Shape& shape = place.type.shape;
  const int last = place.rank() - static_cast<int>(result.size()) + channel_axis;
  if (last < 0 || !std::equal(result.begin() + channel_axis + 1, result.end(), shape.begin() + last + 1))
    return std::nullopt;
  Dim channels = 1;
  for (int first = last; first >= 0 && shape[first].is_static(); --first) {
    channels = channels * shape[first];
    if (channels == result[channel_axis]) return MatrixView(place, last, last - first);
  }
  return std::nullopt;
}

}  // namespace

void propose_interleaved_results(Lowering& lowering) {
  constexpr int kMostLanes = 8;
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& node = graph.node(id);
    std::optional<LaterPlace> later =
        is_tuned_product(lowering, node) ? later_place(lowering, node.output()) : std::nullopt;
    if (!later) continue;
    later->nodes.push_back(id);
    lowering.propose(kInterleavedResult, id, later->nodes, [&]() -> Obstacle {
      const auto output =
          as_channels_of_pixels(later->view, graph.type(node.output()).shape, channel_axis_of(graph, node));
      if (!output || !output->has_vectors(kMostLanes) || !output->columns().is_multiple_of(kMostLanes))
        return fmt::format("its channels would not stay together in runs of {}", kMostLanes);
      Product product(lowering, node);
      product.bind();
      product.problem()->epilogue.output = *output;
      lowering.absorb_views(product.layer(), id, later->nodes);
      product.add_job(product.list_candidates());
      return std::nullopt;
    });
  }
}

}  // namespace pumice::cuda
