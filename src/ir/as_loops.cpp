#include "ir/as_loops.h"

#include <algorithm>
#include <limits>

#include "ir/expr_builder.h"
#include "ir/scalar_math.h"

namespace pumice {
namespace {

class LoopsWriter {
 public:
  LoopsWriter(const Graph& graph, const Node& node)
      : graph_(graph),
        node_(node),
        shape_(graph.type(node.output()).shape),
        rank_(static_cast<int>(shape_.size())) {}

  std::optional<Loops> operator()(const auto& /*no loops*/) { return std::nullopt; }
  std::optional<Loops> operator()(const Loops& op) { return op; }
  std::optional<Loops> operator()(const Pointwise& op) { return Loops{.shape = shape_, .body = op.expr}; }

  std::optional<Loops> operator()(const Conv& op) {
    const Shape& w = shape_of(1);
    const Scalar k = e_.coordinate(1);
    const Scalar c = w[1] == 1 && op.groups > 1 ? e_.integer(0) : reduce_over(w[1]);
    const Scalar channel = op.groups == 1 ? c : k / size(floor_div(w[0], op.groups)) * size(w[1]) + c;
    std::vector<Scalar> data{e_.coordinate(0), channel}, weights{k, c};
    for (int axis = 2; axis < rank_; ++axis) {
      weights.push_back(reduce_over(w[axis]));
      data.push_back(window_start(op.window, axis) + weights.back() * size(op.window.dilations[axis - 2]));
    }
    return sum_with_bias(load(0, data) * load(1, weights), 1, op.epilogue);
  }

  std::optional<Loops> operator()(const ConvTranspose& op) {
    const Shape& w = shape_of(1);
    const Dim group_channels = floor_div(w[0], op.groups);
    const Scalar k = e_.coordinate(1);
    const Scalar c = group_channels == 1 && op.groups > 1 ? e_.integer(0) : reduce_over(group_channels);
    const Scalar channel = op.groups == 1 ? c : k / size(w[1]) * size(group_channels) + c;
    std::vector<Scalar> data{e_.coordinate(0), channel},
        weights{channel, op.groups == 1 ? k : k % size(w[1])};
    for (int axis = 2; axis < rank_; ++axis) {
      weights.push_back(reduce_over(w[axis]));
      const Scalar spread = e_.coordinate(axis) + size(op.window.pads_begin[axis - 2]) -
                            weights.back() * size(op.window.dilations[axis - 2]);
      const std::int64_t stride = op.window.strides[axis - 2];
      data.push_back(stride == 1 ? spread
                                 : select(equal(spread % size(stride), 0), spread / size(stride), -1));
    }
    return sum_with_bias(load(0, data) * load(1, weights), 1, {});
  }

  std::optional<Loops> operator()(const MatMul& op) {
    const Scalar k = reduce_over(shape_of(0).back());
    std::vector<Scalar> a = batch_coordinates(0), b = batch_coordinates(1);
    a.insert(a.end(), {e_.coordinate(rank_ - 2), k});
    b.insert(b.end(), {k, e_.coordinate(rank_ - 1)});
    return sum_with_bias(load(0, a) * load(1, b), rank_ - 1, op.epilogue);
  }

  std::optional<Loops> operator()(const Reduce& op) {
    std::vector<Scalar> at = e_.coordinates(rank_);
    for (const std::int64_t axis : op.axes) at[axis] = reduce_over(shape_of(0)[axis]);
    if (op.axes.empty()) reduce_over(1);
    return loops(load(0, at), op.reducer);
  }

  std::optional<Loops> operator()(const Pool& op) {
    std::vector<Scalar> at = e_.coordinates(2);
    std::vector<int> padded;
    for (int axis = 2; axis < rank_; ++axis) {
      const int i = axis - 2;
      at.push_back(window_start(op.window, axis) + reduce_over(op.filter[i]) * size(op.window.dilations[i]));
      if (op.window.pads_begin[i] != 0 || op.window.pads_end[i] != 0 || op.overhang[i] != 0)
        padded.push_back(axis);
    }
    const Scalar x = load(0, at);
    if (padded.empty()) return loops(x, op.reducer);
    if (op.reducer == Reducer::Max) {
      const Scalar lowest = is_float(x.type()) ? e_.real(-std::numeric_limits<double>::infinity(), x.type())
                                               : e_.integer(scalar_math::lowest(x.type()), x.type());
      return loops(select(is_inside(at, padded), x, lowest), Reducer::Max);
    }
    Scalar count = e_.integer(1);
    for (int axis = 2; axis < rank_; ++axis) count = count * counted_taps(op, axis);
    Loops result = loops(x);
    result.epilogue = e_.finish(e_.accumulator(x.type()) / cast(max(count, 1), x.type()));
    return result;
  }

  std::optional<Loops> operator()(const Reshape& /*op*/) {
    const Shape& from = shape_of(0);
    std::vector<Scalar> at(from.size(), e_.integer(0));
    int first = 0, from_end = static_cast<int>(from.size()), to_end = rank_;
    for (; first < std::min(from_end, to_end) && from[first] == shape_[first]; ++first)
      at[first] = e_.coordinate(first);
    while (first < std::min(from_end, to_end) && from[from_end - 1] == shape_[to_end - 1])
      at[--from_end] = e_.coordinate(--to_end);

    // Between those, stretches of axes that hold the same elements are independent of each other.
    const std::vector<int> sources = long_axes(from, first, from_end),
                           targets = long_axes(shape_, first, to_end);
    std::span<const int> sources_left = sources, targets_left = targets;
    while (!sources_left.empty()) {
      const auto [source_count, target_count] = shortest_equal_runs(sources_left, targets_left);
      Scalar flat = e_.integer(0);
      for (const int axis : targets_left.first(target_count))
        flat =
            axis == targets_left[0] ? e_.coordinate(axis) : flat * size(shape_[axis]) + e_.coordinate(axis);
      for (std::size_t i = source_count - 1; i > 0; --i) {
        at[sources_left[i]] = flat % size(from[sources_left[i]]);
        flat = flat / size(from[sources_left[i]]);
      }
      at[sources_left[0]] = flat;
      sources_left = sources_left.subspan(source_count);
      targets_left = targets_left.subspan(target_count);
    }
    return loops(load(0, at));
  }

  std::optional<Loops> operator()(const Transpose& op) {
    std::vector<Scalar> at(rank_);
    for (int axis = 0; axis < rank_; ++axis) at[op.order[axis]] = e_.coordinate(axis);
    return loops(load(0, at));
  }

  std::optional<Loops> operator()(const Slice& op) {
    std::vector<Scalar> at = e_.coordinates(rank_);
    for (int axis = 0; axis < rank_; ++axis)
      at[axis] = at[axis] * size(op.steps[axis]) + size(op.starts[axis]);
    return loops(load(0, at));
  }

  std::optional<Loops> operator()(const Concat& op) {
    std::vector<Scalar> at = e_.coordinates(rank_);
    const Scalar along = at[op.axis];
    Scalar result;
    Dim offset = 0;
    for (int input = 0; input < std::ssize(node_.inputs); ++input) {
      at[op.axis] = along - size(offset);
      result = input == 0 ? load(input, at) : select(along < size(offset), result, load(input, at));
      offset = offset + shape_of(input)[op.axis];
    }
    return loops(result);
  }

  std::optional<Loops> operator()(const Pad& op) {
    std::vector<Scalar> at = e_.coordinates(rank_);
    std::vector<int> padded;
    for (int axis = 0; axis < rank_; ++axis) {
      if (op.begin[axis] == 0 && op.end[axis] == 0) continue;
      padded.push_back(axis);
      at[axis] = padded_source(op.mode, at[axis] - size(op.begin[axis]), shape_of(0)[axis]);
    }
    const Scalar x = load(0, at);
    const bool fills = op.mode == Pad::Mode::Constant && op.fill != 0 && !padded.empty();
    return loops(fills ? select(is_inside(at, padded), x, op.fill) : x);
  }

  std::optional<Loops> operator()(const Gather& op) {
    const int index_rank = static_cast<int>(shape_of(1).size());
    const Dim& length = shape_of(0)[op.axis];
    Scalar index = load(1, e_.coordinates(index_rank, op.axis));
    if (!indices_are_plain(length)) {
      if (index.type() != DataType::Int32) index = cast(index, DataType::Int64);
      const Scalar limit = e_.size(length, index.type());
      index = select(index < 0, index + limit, index);
      index = apply(ScalarOp::Checked, {index, (index >= 0) & (index < limit)});
    }
    std::vector<Scalar> at = e_.coordinates(op.axis);
    at.push_back(index);
    for (int axis = op.axis + index_rank; axis < rank_; ++axis) at.push_back(e_.coordinate(axis));
    return loops(load(0, at));
  }

 private:
  const Shape& shape_of(int input) const { return graph_.type(node_.inputs[input]).shape; }
  Scalar size(const Dim& dim) { return e_.size(dim); }

  Scalar load(int input, const std::vector<Scalar>& at) {
    return e_.load(input, graph_.type(node_.inputs[input]).computed_as(), at);
  }

  Scalar reduce_over(const Dim& length) {
    reduced_.push_back(length);
    return e_.coordinate(rank_ + static_cast<int>(reduced_.size()) - 1);
  }

  Loops loops(Scalar body, Reducer reducer = Reducer::Sum) const {
    return {.shape = shape_, .reduced = reduced_, .reducer = reducer, .body = e_.finish(body)};
  }

  Loops sum_with_bias(Scalar body, int channel_axis, const Expr& epilogue) {
    const bool is_shared = shape_of(2)[0] == 1 && shape_[channel_axis] != 1;
    Scalar value =
        e_.accumulator(body.type()) + load(2, {is_shared ? e_.integer(0) : e_.coordinate(channel_axis)});
    if (!epilogue.empty())
      value = e_.splice(epilogue, [&](const Term& term, std::span<const Scalar> /*args*/) {
        return term.op == ScalarOp::Accumulator ? std::optional(value) : std::nullopt;
      });
    Loops result = loops(body);
    result.epilogue = e_.finish(value);
    return result;
  }

  Scalar window_start(const Window& window, int axis) {
    return e_.coordinate(axis) * size(window.strides[axis - 2]) - size(window.pads_begin[axis - 2]);
  }

  /// How many of the window's taps along `axis` count towards a mean.
  Scalar counted_taps(const Pool& op, int axis) {
    const int i = axis - 2;
    const Scalar start = window_start(op.window, axis), dilation = size(op.window.dilations[i]);
    const auto taps_before = [&](const Dim& limit) {
      return min((max(size(limit) - start, 0) + (dilation - 1)) / dilation, size(op.filter[i]));
    };
    const Dim& length = shape_of(0)[axis];
    return op.mean_counts_padding ? taps_before(length + op.window.pads_end[i])
                                  : taps_before(length) - taps_before(0);
  }

  Scalar is_inside(const std::vector<Scalar>& at, const std::vector<int>& axes) {
    Scalar inside;
    for (const int axis : axes) {
      const Scalar within = (at[axis] >= 0) & (at[axis] < size(shape_of(0)[axis]));
      inside = axis == axes[0] ? within : inside & within;
    }
    return inside;
  }

  Scalar padded_source(Pad::Mode mode, Scalar index, const Dim& length) {
    if (mode == Pad::Mode::Edge) return clamp(index, 0, size(length - 1));
    if (mode == Pad::Mode::Wrap) return (index % size(length) + size(length)) % size(length);
    if (mode == Pad::Mode::Constant) return index;
    const Scalar period = size(max(length * 2 - 2, 1));
    const Scalar phase = apply(ScalarOp::Abs, {index}) % period;
    return min(phase, period - phase);
  }

  std::vector<Scalar> batch_coordinates(int input) {
    const Shape& shape = shape_of(input);
    const int skipped = rank_ - static_cast<int>(shape.size());
    std::vector<Scalar> at;
    for (int axis = skipped; axis < rank_ - 2; ++axis)
      at.push_back(shape[axis - skipped] == 1 && shape_[axis] != 1 ? e_.integer(0) : e_.coordinate(axis));
    return at;
  }

  bool indices_are_plain(const Dim& length) const {
    const Tensor* indices = graph_.constant(node_.inputs[1]);
    if (indices == nullptr || !length.is_static()) return false;
    const Ints values = to_ints(*indices);
    return std::all_of(values.begin(), values.end(),
                       [&](std::int64_t i) { return i >= 0 && i < length.value(); });
  }

  static std::vector<int> long_axes(const Shape& shape, int first, int end) {
    std::vector<int> axes;
    for (int axis = first; axis < end; ++axis)
      if (shape[axis] != 1) axes.push_back(axis);
    return axes;
  }

  /// How many of the input's and of the output's axes first hold the same number of elements.
  std::pair<std::size_t, std::size_t> shortest_equal_runs(std::span<const int> sources,
                                                          std::span<const int> targets) const {
    Dim held = 1;
    for (std::size_t i = 0; i + 1 < sources.size(); ++i) {
      held = held * shape_of(0)[sources[i]];
      Dim wanted = 1;
      for (std::size_t j = 0; j + 1 < targets.size(); ++j) {
        wanted = wanted * shape_[targets[j]];
        if (held == wanted) return {i + 1, j + 1};
      }
    }
    return {sources.size(), targets.size()};
  }

  const Graph& graph_;
  const Node& node_;
  const Shape& shape_;
  int rank_;
  Shape reduced_;
  ExprBuilder e_;
};

}  // namespace

std::optional<Loops> as_loops(const Graph& graph, const Node& node) {
  if (node.outputs.size() != 1) return std::nullopt;
  return std::visit(LoopsWriter(graph, node), node.op);
}

}  // namespace pumice
