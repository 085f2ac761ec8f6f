// RNN, GRU and LSTM. The input's share of every step is one matrix product before the loop.
#include <algorithm>

#include "base/text.h"
#include "onnx/operator_table.h"
#include "onnx/operators/repeat.h"

namespace pumice::onnx {
namespace {

struct GateFunction {
  std::string name;
  float alpha = 0, beta = 0;

  Scalar operator()(Scalar x) const {
    if (name == "sigmoid") return apply(ScalarOp::Sigmoid, {x});
    if (name == "tanh") return apply(ScalarOp::Tanh, {x});
    if (name == "relu") return apply(ScalarOp::Relu, {x});
    if (name == "softplus") return apply(ScalarOp::Softplus, {x});
    if (name == "softsign") return x / (apply(ScalarOp::Abs, {x}) + 1);
    if (name == "leakyrelu") return apply(ScalarOp::LeakyRelu, {x, alpha});
    if (name == "thresholdedrelu") return select(x > alpha, x, 0);
    if (name == "elu") return select(x < 0, (apply(ScalarOp::Exp, {x}) - 1) * alpha, x);
    if (name == "affine") return x * alpha + beta;
    if (name == "scaledtanh") return apply(ScalarOp::Tanh, {x * beta}) * alpha;
    if (name == "hardsigmoid") return clamp(x * alpha + beta, 0, 1);
    reject(fmt::format("{} is not an activation of recurrent layers", in_quotes(name)));
  }
};

/// Those of all directions. Each that has parameters takes the next of the listed ones.
std::vector<GateFunction> gate_functions(const Call& c, const std::vector<std::string>& defaults,
                                         int directions) {
  const Attribute* listed = c.attribute("activations");
  std::vector<std::string> names = listed && !listed->texts.empty() ? listed->texts : defaults;
  if (names.size() == defaults.size() && directions == 2) names.resize(2 * names.size());
  require(names.size() >= defaults.size() * directions, "it lists too few activations");
  const auto next = [&](std::string_view attribute, std::size_t& used, float otherwise) {
    const Attribute* values = c.attribute(attribute);
    return values && used < values->reals.size() ? values->reals[used++] : otherwise;
  };
  std::vector<GateFunction> functions;
  std::size_t alphas = 0, betas = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    GateFunction g{lower_case(names[i].empty() ? names[i % defaults.size()] : names[i])};
    const bool has_beta = g.name == "affine" || g.name == "scaledtanh" || g.name == "hardsigmoid";
    if (has_beta || g.name == "leakyrelu" || g.name == "thresholdedrelu" || g.name == "elu") {
      g.alpha = next("activation_alpha", alphas,
                     g.name == "leakyrelu"     ? 0.01F
                     : g.name == "hardsigmoid" ? 0.2F
                                               : 1);
    }
    if (has_beta)
      g.beta = next("activation_beta", betas, g.name == "hardsigmoid" ? 0.5F : g.name == "affine" ? 0 : 1);
    functions.push_back(g);
  }
  return functions;
}

/// One direction's weights. Products and biases have their gates side by side along the last axis.
struct RecurrentCell {
  const Call& call;
  std::int64_t hidden = 0;
  std::span<const GateFunction> functions;
  Array weights;  ///< [hidden, gates * hidden].
  Array bias;
  std::optional<Array> peepholes;

  Array gate(Array all, int index, int count = 1) const {
    return slice_axis(all, all.rank() - 1, index * hidden, count * hidden);
  }
  /// The state's share of these gates.
  Array recur(Array state, int index, int count) const {
    return matmul(state, gate(weights, index, count), gate(bias, index, count));
  }
  Scalar activate(int function, Scalar x) const {
    const float limit = call.real("clip", 0);
    return functions[function](limit > 0 ? clamp(x, -limit, limit) : x);
  }
  Array activated_sum(int function, Array a, Array b) const {
    Formula f(a);
    return f.pointwise(activate(function, f(a) + f(b)));
  }
};

/// From the input's share of the gates and the state, to the next state.
using RecurrentStep = Arrays (*)(const RecurrentCell&, Array, const Arrays&);

Arrays rnn_step(const RecurrentCell& cell, Array x, const Arrays& state) {
  return {cell.activated_sum(0, cell.recur(state[0], 0, 1), x)};
}

/// The gates are update, reset, candidate.
Arrays gru_step(const RecurrentCell& cell, Array x, const Arrays& state) {
  const Array h = state[0];
  const bool resets_late = cell.call.flag("linear_before_reset");
  const Array shares = cell.recur(h, 0, resets_late ? 3 : 2);
  const Array reset = cell.activated_sum(0, cell.gate(shares, 1), cell.gate(x, 1));
  const Array past = resets_late ? binary(ScalarOp::Mul, cell.gate(shares, 2), reset)
                                 : cell.recur(binary(ScalarOp::Mul, h, reset), 2, 1);
  Formula f(h);
  const Scalar update = f(cell.activated_sum(0, cell.gate(shares, 0), cell.gate(x, 0)));
  const Scalar candidate = f(cell.activated_sum(1, past, cell.gate(x, 2)));
  return {f.pointwise((1 - update) * candidate + update * f(h))};
}

/// The gates are input, output, forget, candidate.
Arrays lstm_step(const RecurrentCell& cell, Array x, const Arrays& state) {
  const Array sums = binary(ScalarOp::Add, cell.recur(state[0], 0, 4), x);
  const auto opened = [&](Formula& f, int index, Array memory) {
    const Scalar sum = f(cell.gate(sums, index));
    return cell.activate(0, cell.peepholes ? sum + f(cell.gate(*cell.peepholes, index)) * f(memory) : sum);
  };
  Formula f(x);
  const Scalar input = opened(f, 0, state[1]);
  const Scalar forget = cell.call.flag("input_forget") ? 1 - input : opened(f, 2, state[1]);
  const Array memory = f.pointwise(forget * f(state[1]) + input * cell.activate(1, f(cell.gate(sums, 3))));
  Formula g(x);
  const Scalar output = opened(g, 1, memory);
  return {g.pointwise(output * cell.functions[2](g(memory))), memory};
}

struct RecurrentKind {
  int gates, states;
  std::vector<std::string> functions;
  RecurrentStep step;
};

class RecurrentLayer {
 public:
  RecurrentLayer(const Call& c, RecurrentKind kind)
      : c_(c),
        kind_(std::move(kind)),
        direction_(c.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(c.flag("layout")),
        x_(time_first(c.of_rank(c.floats(0), 3))),
        hidden_(c.count("hidden_size", c.input(2).size(-1))),
        functions_(gate_functions(c, kind_.functions, directions_)) {}

  /// Y, then the last of each state.
  Arrays lower() const {
    std::vector<Arrays> parts(kind_.states + 1);
    for (int direction = 0; direction < directions_; ++direction) {
      const Arrays results = run(direction);
      for (std::size_t i = 0; i < results.size(); ++i) parts[(i + 1) % parts.size()].push_back(results[i]);
    }
    Arrays outputs{move_axis(stack(parts[0], 1), 2, batch_first_ ? 0 : 2)};
    for (int i = 1; i <= kind_.states; ++i) outputs.push_back(stack(parts[i], batch_first_ ? 1 : 0));
    return outputs;
  }

 private:
  Array time_first(Array x) const { return batch_first_ ? transpose(x, {1, 0, 2}) : x; }

  /// One direction's part of an input, which is zeros if it is left out.
  Array parameter(int index, int direction, const Shape& shape, bool is_state = false) const {
    if (!c_.has(index) && index > 2) return filled(c_.builder, shape, 0, x_.computed_as());
    const Array all = is_state ? time_first(c_.like(index, x_)) : c_.like(index, x_);
    return convert(reshape(slice_axis(conform(all, Shape{directions_} + shape), 0, direction, 1), shape),
                   x_.computed_as());
  }

  Arrays run(int direction) const {
    const Dim steps = x_.dim(0), width = kind_.gates * hidden_;
    const Array biases = parameter(3, direction, {2 * width});
    const Array shares = matmul(x_, transpose(parameter(1, direction, {width, x_.dim(2)}), {1, 0}),
                                slice_axis(biases, 0, 0, width));
    const std::size_t count = kind_.functions.size();
    const RecurrentCell cell{
        c_,
        hidden_,
        std::span(functions_).subspan(direction * count, count),
        transpose(parameter(2, direction, {width, hidden_}), {1, 0}),
        slice_axis(biases, 0, width, width),
        c_.has(7) ? std::optional(parameter(7, direction, {3 * hidden_})) : std::nullopt};
    Arrays initial;
    for (int i = 0; i < kind_.states; ++i)
      initial.push_back(parameter(5 + i, direction, {x_.dim(1), hidden_}, true));
    const std::optional<Array> lengths =
        c_.has(4) ? std::optional(insert_axis(conform(c_.indices(4), {x_.dim(1)}), 1)) : std::nullopt;

    const bool backwards = direction == 1 || direction_ == "reverse";
    Arrays results =
        repeat(c_.builder, steps, initial, [&](Builder& body, Array number, const Arrays& state) {
          const Array time =
              backwards ? binary(ScalarOp::Sub, int64_scalar(body, steps - 1), number) : number;
          const Arrays next = kind_.step(cell, gather(body.capture(shares), time, 0), state);
          return lengths ? within_lengths(*lengths, time, state, next) : Trip{next, {next[0]}};
        });
    if (backwards) results.back() = reverse_axis(results.back(), 0);
    return results;
  }

  /// Past its own length a sequence keeps its state, and gives zeros.
  static Trip within_lengths(Array lengths, Array time, const Arrays& state, const Arrays& next) {
    const auto chosen = [&](Array inside, std::optional<Array> outside) {
      Formula f(time);
      const Scalar value = f(inside);
      return f.pointwise(
          select(f(time) < cast(f(lengths), DataType::Int64), value, outside ? f(*outside) : Scalar(0)));
    };
    Trip trip{{}, {chosen(next[0], {})}};
    for (std::size_t i = 0; i < state.size(); ++i) trip.carried.push_back(chosen(next[i], state[i]));
    return trip;
  }

  const Call& c_;
  RecurrentKind kind_;
  std::string_view direction_;
  int directions_;
  bool batch_first_;
  Array x_;
  std::int64_t hidden_;
  std::vector<GateFunction> functions_;
};

Results lower_rnn(Call& c) { return RecurrentLayer(c, {1, 1, {"tanh"}, rnn_step}).lower(); }
Results lower_gru(Call& c) { return RecurrentLayer(c, {3, 1, {"sigmoid", "tanh"}, gru_step}).lower(); }
Results lower_lstm(Call& c) {
  return RecurrentLayer(c, {4, 2, {"sigmoid", "tanh", "tanh"}, lstm_step}).lower();
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", 7, lower_gru, OperatorKind::Product},
      {"LSTM", 7, lower_lstm, OperatorKind::Product},
      {"RNN", 7, lower_rnn, OperatorKind::Product},
  };
}

}  // namespace pumice::onnx
