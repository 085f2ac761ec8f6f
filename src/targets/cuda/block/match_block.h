// Recognises a block of convolutions in the graph, and reads what its kernels need.
#pragma once

#include "targets/cuda/block/block.h"
#include "targets/cuda/plan/lowering.h"

namespace pumice::cuda {

struct BlockMatch {
  /// The chain, in order. A shortcut is not among them.
  std::vector<NodeId> nodes;
  const Node *first = nullptr, *middle = nullptr, *last = nullptr;
  std::optional<NodeId> shortcut;
  /// The last layer or the shortcut: whichever has the epilogue and the result.
  NodeId ending{};
  Expr epilogue;
  ValueId input{};
  BlockPrologue prologue;
  BlockShape shape;

  /// With the shortcut.
  std::vector<NodeId> all_nodes() const;
};

/// The node that computes `value` for one reader alone, unless another region has it.
std::optional<NodeId> private_producer(const Graph& graph, const Regions& regions, ValueId value);
/// The block that ends with `last`.
std::optional<BlockMatch> match_block(const Graph& graph, const Regions& regions, NodeId last);
std::optional<BlockMatch> match_basic_block(const Graph& graph, const Regions& regions, NodeId last);
/// Why no kernel can run it, whatever its widths.
std::optional<std::string> block_obstacle(const Lowering& lowering, const BlockMatch& match);
/// Whether it reads only the sum, and keeps the zeros in padded channels finite.
bool is_block_activation(const Expr& expr);

/// Of a node in a kernel of its own. Its candidates cannot be asked, since nothing is laid out yet.
double separate_kernel_us(const Lowering& lowering, const Node& node);
/// Of a block with a kernel for each layer.
double separate_kernels_us(const Lowering& lowering, const BlockMatch& match);

BlockLayer block_layer_of(const Graph& graph, const Node& node);
/// Lays out the block's input.
Images block_input(Lowering& lowering, const BlockMatch& match);
/// Sets the operands of an epilogue of `node`, and lays out its `result`.
void bind_epilogue(Lowering& lowering, const Node& node, ValueId result, Epilogue& epilogue);
/// Lays out its result.
Epilogue block_epilogue(Lowering& lowering, const BlockMatch& match, std::vector<float> bias);
/// What the report says of all its nodes together.
Layer block_layer(const Lowering& lowering, const BlockMatch& match);

}  // namespace pumice::cuda
