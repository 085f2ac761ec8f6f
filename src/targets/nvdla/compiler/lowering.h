// Lowers the nodes of one piece in turn, and knows where each value lies.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "targets/nvdla/compiler/analysis.h"
#include "targets/nvdla/compiler/assembler.h"
#include "targets/nvdla/compiler/wide_sums.h"

namespace pumice::nvdla {

class Lowering {
 public:
  /// Binds the piece's outputs.
  Lowering(const Analysis& analysis, const Piece& piece, Assembler& assembler);

  const Graph& graph;
  Assembler& assembler;

  /// Gives where the node's result lies. One that only relabels is left to its readers.
  std::optional<View> lower(NodeId id);
  /// Copies an output to its surface, unless it was computed there.
  void deliver(int output);

  /// An input of the piece that has the value's batch: itself, if it is one.
  int batch_source(ValueId value) const;
  const std::vector<Surface>& input_surfaces() const { return inputs_; }
  const std::vector<Surface>& output_surfaces() const { return outputs_; }

  // For the node that is being lowered.

  /// In the node's precision.
  View read(ValueId value);
  /// As interleaved pixels. Nothing unless the value is the model's input, which the host lays out.
  std::optional<View> read_image(ValueId value);
  Extent extent_of(ValueId value) const { return analysis_.extent_of(value); }
  Extent result_extent() const { return analysis_.facts(current_).extent; }
  Format result_format() const;
  /// Where to compute the result, in result_format(): in an output or a concatenation, if it is part of one.
  View destination();
  /// Set instead of a destination, if the node's result has no scale. Only the host reads it.
  bool has_digits() const { return analysis_.facts(current_).has_digits; }
  Digits digit_destinations(float high_scale);
  /// The node's elementwise steps, with their tensors found.
  Chain chain();
  /// Where a Concat along the channels has its input `part`, each from the start of an atom, and all of them.
  View concat_slot(NodeId concat, std::size_t part);
  View concat_buffer(NodeId concat);
  NodeId current() const { return current_; }

 private:
  View read_as(ValueId value, const Format& format, const Extent& extent);
  /// The node whose result a value is, or is a view of.
  std::optional<NodeId> origin_of(ValueId value, const Format& format) const;
  void bind_output(int index, const std::string& suffix);
  void deliver_digits(int output);
  View home_of(NodeId producer);
  View destination_of(NodeId node);
  std::optional<NodeId> producer_within(ValueId value) const;

  const Analysis& analysis_;
  const Piece& piece_;
  std::set<NodeId> members_;
  NodeId current_{};
  std::map<NodeId, View> homes_, results_, concat_buffers_;
  std::map<std::tuple<ValueId, Format, Extent>, View> reads_;
  std::map<NodeId, Digits> digits_;
  /// By bind id. Those of the piece's outputs come first, and then the low digits of any that have two.
  std::vector<View> bound_outputs_;
  std::vector<Surface> inputs_, outputs_;
};

/// Refuses a primitive for which the NVDLA has no engine.
void check_operator(const Graph& graph, const Node& node);

/// The channels over which a Loops sums squares, and what it then multiplies by, if it is an LRN.
std::optional<std::pair<Field, Function>> as_lrn(const Node& node);

/// The last two entries of a Window's lists, or for one spatial axis a sweep that stays still and that one.
std::pair<Sweep, Sweep> sweeps_of(const Window& window, std::span<const std::int64_t> taps);

// Each gives the node's result, wherever and in whatever format that has come to lie.
View lower_conv(Lowering& lowering, const Node& node);
View lower_conv_transpose(Lowering& lowering, const Node& node);
View lower_matmul(Lowering& lowering, const Node& node);
View lower_pointwise(Lowering& lowering, const Node& node);
View lower_loops(Lowering& lowering, const Node& node);
View lower_pool(Lowering& lowering, const Node& node);
View lower_reduce(Lowering& lowering, const Node& node);
View lower_slice(Lowering& lowering, const Node& node);
View lower_gather(Lowering& lowering, const Node& node);
View lower_pad(Lowering& lowering, const Node& node);
View lower_concat(Lowering& lowering, const Node& node);

}  // namespace pumice::nvdla
