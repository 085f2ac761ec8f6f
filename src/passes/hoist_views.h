#pragma once

#include "ir/graph.h"

namespace pumice {

/// For a target on which views are free: rewrites the chains that frameworks put around attention, so that
/// they need no copy. Run it after simplify() and before fuse_epilogues().
void hoist_views(Graph& graph);

/// As conv_transpose_to_conv(), but the phases are interleaved by Reshapes and a Transpose where they can be.
void conv_transpose_to_conv_and_views(Graph& graph);

// The parts of hoist_views() that have files of their own. One that takes a node gives whether it has
// rewritten that.
bool hoist_pointwise(Graph& graph, NodeId id);
bool split_norm_axes(Graph& graph, NodeId id);
void nest_concats(Graph& graph);
void separate_concats(Graph& graph);
/// Whether elementwise work on `value` could move up to the epilogue of a product, through at least one view.
bool is_view_of_product(const Graph& graph, ValueId value);

/// Convolutions read an image as it was before a Resize enlarged it, where that saves work.
void avoid_enlarging(Graph& graph);

/// Where the axes of `to` that each axis of `from` is split into begin, and then their end. Nothing if the
/// Reshape does more than split.
std::optional<Ints> split_borders(const Shape& from, const Shape& to);

}  // namespace pumice
