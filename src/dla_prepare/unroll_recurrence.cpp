// An RNN, a GRU or an LSTM -> its steps, written out with a Gemm for each gate. The GPU is left to take the
// sequence apart and to put it together.
#include <fmt/core.h>

#include <algorithm>

#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

constexpr std::int64_t kMostUnrolledSteps = 64;

/// One direction of the node. A state that is empty is zero.
class RecurrentCell {
 public:
  RecurrentCell(const Preparation& p, Replacement& r, const EditNode& node, std::int64_t direction)
      : r_(r), node_(node) {
    const std::int64_t gates = node.is("LSTM") ? 4 : node.is("GRU") ? 3 : 1;
    const std::int64_t size = p.shape(node.input(2))[2], width = p.shape(node.input(1))[2];
    const std::vector<float> of_input = to_floats(p.constant(node.input(1)).value()),
                             of_state = to_floats(p.constant(node.input(2)).value());
    const std::vector<float> bias = node.input(3).empty() ? std::vector<float>(4 * gates * size)
                                                          : to_floats(p.constant(node.input(3)).value());
    const auto part = [&](const std::vector<float>& all, std::int64_t index, const Ints& shape) {
      const auto first = all.begin() + index * element_count(shape);
      return r.floats(shape, {first, first + element_count(shape)});
    };
    for (std::int64_t gate = 0; gate < gates; ++gate)
      gates_.push_back({part(of_input, direction * gates + gate, {size, width}),
                        part(bias, 2 * direction * gates + gate, {size}),
                        part(of_state, direction * gates + gate, {size, size}),
                        part(bias, (2 * direction + 1) * gates + gate, {size})});
    const auto initial = [&](std::size_t input) {
      return node.input(input).empty() ? ""
                                       : r.add("Gather", {node.input(input), r.integers({}, {direction})});
    };
    hidden = initial(5);
    memory = initial(6);
  }

  void step(const std::string& x) {
    if (node_.is("RNN")) {
      hidden = gate("Tanh", 0, x, hidden);
    } else if (node_.is("LSTM")) {
      const std::string fresh = times(gate("Sigmoid", 0, x, hidden), gate("Tanh", 3, x, hidden));
      memory = memory.empty() ? fresh : r_.add("Add", {fresh, times(gate("Sigmoid", 2, x, hidden), memory)});
      hidden = times(gate("Sigmoid", 1, x, hidden), r_.add("Tanh", {memory}));
    } else {
      const std::string update = gate("Sigmoid", 0, x, hidden), reset = gate("Sigmoid", 1, x, hidden);
      const std::string candidate =
          node_.integer("linear_before_reset", 0) != 0
              ? r_.add("Tanh", {r_.add("Add", {from_input(2, x), times(reset, from_state(2, hidden))})})
              : gate("Tanh", 2, x, hidden.empty() ? "" : times(reset, hidden));
      const std::string fresh = times(r_.plus(r_.times(update, -1), 1), candidate);
      hidden = hidden.empty() ? fresh : r_.add("Add", {fresh, times(update, hidden)});
    }
  }

  std::string hidden, memory;

 private:
  struct Gate {
    std::string input_weights, input_bias, state_weights, state_bias;
  };

  std::string times(const std::string& a, const std::string& b) { return r_.add("Mul", {a, b}); }
  std::string from_input(int index, const std::string& x) {
    return r_.add("Gemm", {x, gates_[index].input_weights, gates_[index].input_bias}, {{"transB", 1}});
  }
  std::string from_state(int index, const std::string& state) {
    const Gate& gate = gates_[index];
    return state.empty() ? gate.state_bias
                         : r_.add("Gemm", {state, gate.state_weights, gate.state_bias}, {{"transB", 1}});
  }
  std::string gate(const char* activation, int index, const std::string& x, const std::string& state) {
    return r_.add(activation, {r_.add("Add", {from_input(index, x), from_state(index, state)})});
  }

  Replacement& r_;
  const EditNode& node_;
  std::vector<Gate> gates_;
};

std::optional<std::string> why_not_unrolled(const Preparation& p, const EditNode& node) {
  if (p.shape(node.input(0))[0] > kMostUnrolledSteps || p.shape(node.input(0))[0] == 0)
    return fmt::format("it has {} steps, and 1 to {} are unrolled", p.shape(node.input(0))[0],
                       kMostUnrolledSteps);
  if (!p.constant(node.input(1)) || !p.constant(node.input(2)) ||
      (!node.input(3).empty() && !p.constant(node.input(3))))
    return "its weights are computed";
  if (!node.input(4).empty() || !node.input(7).empty() || node.has("clip") || node.has("activations") ||
      node.integer("input_forget", 0) != 0 || node.integer("layout", 0) != 0)
    return "it is unrolled only without sequence lengths, peepholes, clipping, named activations and a "
           "batch-first layout";
  return std::nullopt;
}

Outcome unroll_recurrence(Preparation& p, const EditNode& node) {
  if (!is_one_of(node, {"RNN", "GRU", "LSTM"}) || !p.falls_back(node)) return std::nullopt;
  if (std::optional<std::string> why = why_not_unrolled(p, node)) return p.decline(node, *why);
  const std::int64_t steps = p.shape(node.input(0))[0], directions = p.shape(node.input(1))[0],
                     size = p.shape(node.input(2))[2];
  Replacement r(p, node);
  std::vector<std::string> inputs, sequence(steps * directions), last_hidden, last_memory;
  for (std::int64_t t = 0; t < steps; ++t)
    inputs.push_back(r.add("Gather", {node.input(0), r.integers({}, {t})}));
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    RecurrentCell cell(p, r, node, direction);
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t t = direction == 1 || node.text("direction") == "reverse" ? steps - 1 - i : i;
      cell.step(inputs[t]);
      sequence[t * directions + direction] = cell.hidden;
    }
    last_hidden.push_back(cell.hidden);
    last_memory.push_back(cell.memory);
  }
  const auto stacked = [&](const std::vector<std::string>& rows, const Ints& shape) {
    return r.add("Reshape", {rows.size() == 1 ? rows[0] : r.add("Concat", rows, {{"axis", 0}}),
                             r.integers({std::ssize(shape)}, shape)});
  };
  std::vector<std::string> results{stacked(sequence, {steps, directions, -1, size}),
                                   stacked(last_hidden, {directions, -1, size})};
  if (node.is("LSTM")) results.push_back(stacked(last_memory, {directions, -1, size}));
  r.finish(results);
  return fmt::format("its {} step(s) are written out", steps);
}

}  // namespace

const DlaRewrite kUnrollRecurrence{
    {"prepare-recurrence",
     "An RNN, a GRU or an LSTM of up to 64 steps is unrolled, with a Gemm for each gate."},
    unroll_recurrence};

}  // namespace pumice::prepare
