#include "targets/cpu/module/schedule.h"

#include <algorithm>

#include "targets/cpu/arena.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/module/layouts.h"

namespace pumice::cpu {
namespace {

bool have_same_storage(const Type& a, const Type& b) {
  return a.element == b.element && a.quantization == b.quantization &&
         (!a.quantization || a.quantization->scales.size() == 1);
}

bool have_same_strides(const Shape& sizes, const Shape& a, const Shape& b) {
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    if (sizes[axis] != 1 && a[axis] != b[axis]) return false;
  return true;
}

/// Walks the nodes in order, and gives each output a view of its input, its input's memory, or a new buffer.
class Scheduler {
 public:
  Scheduler(const Graph& graph, std::span<const Symbol> symbols, bool guarded, Schedule& schedule)
      : graph_(graph),
        symbols_(symbols),
        guarded_(guarded),
        optimum_(optimum_values(symbols)),
        nodes_(graph.needed_nodes()),
        wishes_(graph, nodes_, optimum_),
        schedule_(schedule) {}

  void run() {
    schedule_.places.resize(graph_.value_count());
    for (int i = 0; i < graph_.value_count(); ++i)
      if (!graph_.producer(ValueId{i})) allocate(ValueId{i}, row_major(graph_.type(ValueId{i}).rank()));
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      (place_outputs(node) ? schedule_.views : schedule_.steps).push_back(id);
      for (const ValueId input : node.inputs) --states_[resolved(input).buffer].unread;
    }
    for (int i = 0; i < graph_.value_count(); ++i)
      if (place(ValueId{i}).buffer >= 0) resolved(ValueId{i});
    plan_arena();
  }

 private:
  struct BufferState {
    Dim count;
    bool in_arena = false;
    int value_count = 0;
    /// Reads that are still to come. One of the graph's outputs counts as a read that never comes.
    std::int64_t unread = 0;
    /// The larger buffer that it has joined, if any, and where in that.
    int parent = -1;
    Dim offset_in_parent;
  };

  Place& place(ValueId value) { return schedule_.places[static_cast<int>(value)]; }

  const Place& resolved(ValueId value) {
    Place& found = place(value);
    for (; states_[found.buffer].parent >= 0; found.buffer = states_[found.buffer].parent)
      found.offset = found.offset + states_[found.buffer].offset_in_parent;
    return found;
  }

  void settle(ValueId value, Place where) {
    BufferState& state = states_[where.buffer];
    ++state.value_count;
    state.unread += std::ssize(graph_.users(value)) + (graph_.is_output(value) ? 1 : 0);
    place(value) = std::move(where);
  }

  void allocate(ValueId value, const AxisOrder& order) {
    const Type& type = graph_.type(value);
    schedule_.buffers.push_back({value});
    states_.push_back({type.count(), graph_.producer(value).has_value()});
    settle(value, {static_cast<int>(states_.size()) - 1, 0, dense_strides(type.shape, order)});
  }

  /// Whether the node then has nothing left to do.
  bool place_outputs(const Node& node) {
    if (const std::optional<Place> view = as_view(node)) {
      settle(node.output(), *view);
      return true;
    }
    for (const ValueId output : node.outputs) {
      const AxisOrder order =
          wishes_.choose(node, output, order_of_largest_input(node, graph_.type(output).rank()));
      const std::optional<ValueId> dying = overwritable_input(node, order);
      dying ? settle(output, resolved(*dying)) : allocate(output, order);
    }
    const auto* concat = node.as<Concat>();
    return concat != nullptr && move_parts_into_place(node, concat->axis);
  }

  std::optional<Place> as_view(const Node& node) {
    if (!node.as<Reshape>() && !node.as<Transpose>() && !node.as<Slice>()) return std::nullopt;
    const Type &from = graph_.type(node.inputs[0]), &to = graph_.type(node.output());
    if (!have_same_storage(from, to)) return std::nullopt;
    const Place source = resolved(node.inputs[0]);
    Place view = source;
    if (const auto* transpose = node.as<Transpose>()) {
      for (int axis = 0; axis < to.rank(); ++axis)
        view.strides[axis] = source.strides[transpose->order[axis]];
    } else if (const auto* slice = node.as<Slice>()) {
      for (int axis = 0; axis < to.rank(); ++axis) {
        view.offset = view.offset + slice->starts[axis] * source.strides[axis];
        if (to.shape[axis] != 1) view.strides[axis] = source.strides[axis] * slice->steps[axis];
      }
    } else {
      const std::optional<Shape> strides = reshaped_strides(from.shape, source.strides, to.shape);
      if (!strides) return std::nullopt;
      view.strides = *strides;
    }
    if (graph_.is_output(node.output()) && !is_dense(to.shape, view.strides, row_major(to.rank())))
      return std::nullopt;
    return view;
  }

  std::optional<AxisOrder> order_of_largest_input(const Node& node, int rank) {
    std::optional<AxisOrder> order;
    std::int64_t largest = -1;
    for (const ValueId input : node.inputs) {
      const Type& type = graph_.type(input);
      if (type.rank() != rank || graph_.constant(input) != nullptr ||
          type.count().evaluate(optimum_) <= largest)
        continue;
      largest = type.count().evaluate(optimum_);
      order = order_of_strides(evaluate(place(input).strides, optimum_));
    }
    return order;
  }

  bool fills_arena_buffer(ValueId value) {
    const Place& where = resolved(value);
    return states_[where.buffer].in_arena && where.offset == 0 &&
           states_[where.buffer].count == graph_.type(value).count();
  }

  /// An input that the node reads only at the element that it is writing, and that nothing reads later.
  std::optional<ValueId> overwritable_input(const Node& node, const AxisOrder& order) {
    if (!node.as<Pointwise>() && !node.as<Conv>() && !node.as<MatMul>()) return std::nullopt;
    const auto operands = std::span(node.inputs).subspan(node.as<Pointwise>() ? 0 : kFirstEpilogueInput);
    const Type& result = graph_.type(node.output());
    for (const ValueId input : operands) {
      const Type& type = graph_.type(input);
      if (type.shape == result.shape && size_of(type.element) == size_of(result.element) &&
          fills_arena_buffer(input) && is_dense(type.shape, place(input).strides, order) &&
          states_[place(input).buffer].unread == std::count(operands.begin(), operands.end(), input))
        return input;
    }
    return std::nullopt;
  }

  /// Whether all of a Concat's inputs are then written where its output needs them.
  bool move_parts_into_place(const Node& node, int axis) {
    const Type& whole = graph_.type(node.output());
    std::vector<int> used;
    whole.count().list_symbols(used);
    // The parts' places must be known before any of them is computed.
    if (std::any_of(used.begin(), used.end(), [&](int symbol) { return symbols_[symbol].from_data; }))
      return false;
    bool all_moved = true;
    Place slot = place(node.output());
    for (const ValueId part : node.inputs) {
      all_moved &= have_same_storage(graph_.type(part), whole) && move_part(part, slot);
      slot.offset = slot.offset + graph_.type(part).shape[axis] * slot.strides[axis];
    }
    return all_moved;
  }

  bool move_part(ValueId part, const Place& slot) {
    if (!fills_arena_buffer(part) || place(part).buffer == slot.buffer) return false;
    BufferState& state = states_[place(part).buffer];
    if (!have_same_strides(graph_.type(part).shape, place(part).strides, slot.strides)) {
      // New strides would upset views of the part, and cost its other readers a copy.
      if (state.value_count != 1 || !graph_.only_user(part) ||
          sizes_own_outputs(graph_.node(*graph_.producer(part))))
        return false;
      place(part).strides = slot.strides;
    }
    state.parent = slot.buffer;
    state.offset_in_parent = slot.offset;
    states_[slot.buffer].unread += state.unread;
    states_[slot.buffer].value_count += state.value_count;
    return true;
  }

  void plan_arena() {
    const auto use = [&](ValueId value, int step) {
      const int index = place(value).buffer;
      Buffer& buffer = schedule_.buffers[index];
      if (!states_[index].in_arena) return;
      if (buffer.arena_index < 0) {
        buffer.arena_index = static_cast<int>(schedule_.lives.size());
        schedule_.lives.push_back(
            {std::max<std::int64_t>(graph_.type(buffer.value).bytes().upper_bound(symbols_), 0), step, step});
      }
      schedule_.lives[buffer.arena_index].last = step;
    };
    int step = 0;
    for (; step < std::ssize(schedule_.steps); ++step) {
      const Node& node = graph_.node(schedule_.steps[step]);
      for (const ValueId input : node.inputs) use(input, step);
      for (const ValueId output : node.outputs) use(output, step);
    }
    for (const Output& output : graph_.outputs()) use(output.value, step);
    schedule_.memory = Arena::plan(schedule_.lives, guarded_);
  }

  const Graph& graph_;
  std::span<const Symbol> symbols_;
  bool guarded_;
  Ints optimum_;
  std::vector<NodeId> nodes_;
  LayoutWishes wishes_;
  Schedule& schedule_;
  /// For each of the schedule's buffers.
  std::vector<BufferState> states_;
};

}  // namespace

Schedule::Schedule(const Graph& graph, std::span<const Symbol> symbols, bool guarded) {
  Scheduler(graph, symbols, guarded, *this).run();
}

Ints optimum_values(std::span<const Symbol> symbols) {
  Ints values;
  for (const Symbol& symbol : symbols) values.push_back(symbol.opt);
  return values;
}

}  // namespace pumice::cpu
