// Writes a recurrence's body as scalar code for one unit of one row.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "ir/run_checks.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/codegen/scalar_code.h"
#include "targets/cuda/families/recurrence/recurrence.h"

namespace pumice::cuda {
namespace {

class TripsWriter {
 public:
  TripsWriter(KernelWriter& writer, const Recurrence& recurrence, std::int64_t gate_bytes)
      : writer_(writer), recurrence_(recurrence), body_(recurrence.body()), gate_bytes_(gate_bytes) {}

  std::string write() {
    const int carried = recurrence_.loop.carried;
    known_[{body_.inputs()[0], 0}] = {"i64(trip)", kAtTripStart};
    known_[{body_.inputs()[1], 0}] = {"true", kBeforeTrips};
    for (int i = 0; i < carried; ++i) {
      const ValueId state = body_.inputs()[kFirstCarriedInput + i];
      code_[kBeforeTrips] += fmt::format("float state{} = {};\n", i, read(state, "r.row", 0));
      // A copy, since one state may be the next trip's other one.
      known_[{state, 0}] = watched(state, declare(DataType::Float32, fmt::format("state{}", i), kInTrip));
    }
    std::string trip_end, after_trips;
    for (int i = 0; i < std::ssize(recurrence_.outputs); ++i) {
      const View& output = recurrence_.outputs[i];
      const std::string result = value_of(body_.outputs()[i + 1].value, 0).code;
      write_writer(writer_, fmt::format("output{}", i), {output, output.rank() - 1});
      if (i < carried) {
        trip_end +=
            fmt::format("state{} = {};\n", i, rounded(result, body_.inputs()[kFirstCarriedInput + i]));
        after_trips += fmt::format("if (r.is_active) p.set_output{0}(r.row, r.unit, state{0});\n", i);
      } else {
        trip_end +=
            fmt::format("if (r.is_active) p.set_output{}(trip * p.rows + r.row, r.unit, {});\n", i, result);
      }
    }
    return fmt::format("{}for (int trip = 0; trip < p.trips; ++trip) {{\n{}{}{}}}\n{}", code_[kBeforeTrips],
                       code_[kAtTripStart], code_[kInTrip], trip_end, after_trips);
  }

 private:
  /// Each statement stands as early as it can, so that a trip's loads are on their way during its product.
  enum Stage : std::uint8_t { kBeforeTrips, kAtTripStart, kInTrip };
  struct Variable {
    std::string code;
    Stage stage = kBeforeTrips;
  };

  Variable declare(DataType type, const std::string& value, Stage stage) {
    Variable variable{fmt::format("v{}", variables_++), stage};
    code_[stage] += fmt::format("const {} {} = {};\n", device_type(type), variable.code, value);
    return variable;
  }
  void add_if(const std::string& condition, const std::string& statement, Stage stage) {
    code_[stage] += fmt::format("if (r.is_active && {}) {}\n", condition, statement);
  }

  /// What only the build narrowed stays wide, since it never reaches memory.
  std::string rounded(const std::string& code, ValueId value) const {
    const Type& type = body_.type(value);
    if (type.element == type.computed_as() || body_.value(value).is_narrowed) return code;
    return fmt::format("widen(narrow<{}>({}))", device_type(type.element), code);
  }
  Variable watched(ValueId value, Variable variable) {
    if (body_.value(value).watch == OverflowWatch::Reads)
      add_if(fmt::format("!is_finite({})", variable.code), "p." + writer_.report(OverflowSign::NotFinite),
             variable.stage);
    return variable;
  }

  /// Of a constant or an input of the body.
  std::string read(ValueId value, const std::string& row, std::int64_t gate) {
    const Type& type = body_.type(value);
    Shape shape = broadcast_shapes(type.shape, {1, 1});
    shape[shape.size() - 2] = recurrence_.rows;
    const std::string name = fmt::format("input{}", static_cast<int>(value));
    if (read_.insert(value).second) {
      const Tensor* constant = body_.constant(value);
      const View view =
          constant != nullptr
              ? writer_.storage().add_constant(*constant, type)
              : recurrence_.inputs[std::ranges::find(body_.inputs(), value) - body_.inputs().begin()];
      write_reader(writer_, name, {broadcast(view, shape), static_cast<int>(shape.size()) - 1});
    }
    return fmt::format("p.{}_at({}, {})", name, row,
                       shape.back() == Dim(1) ? "0" : fmt::format("{} + r.unit", gate * recurrence_.width));
  }

  Variable value_of(ValueId value, std::int64_t gate) {
    const Type& type = body_.type(value);
    if (type.rank() == 0 || type.shape.back() == Dim(1)) gate = 0;
    if (const auto found = known_.find({value, gate}); found != known_.end()) return found->second;
    const std::optional<NodeId> producer = body_.producer(value);
    const Variable exact = producer ? result_of(*producer, gate) : Variable{read(value, "r.row", gate)};
    return known_[{value, gate}] =
               watched(value, declare(type.computed_as(), rounded(exact.code, value), exact.stage));
  }

  Variable result_of(NodeId id, std::int64_t gate) {
    const Node& node = body_.node(id);
    if (const auto* slice = node.as<Slice>())
      return value_of(node.inputs[0], gate + slice->starts.back().value() / recurrence_.width);
    if (const auto* pointwise = node.as<Pointwise>()) return evaluate(pointwise->expr, node, gate, {});
    if (const auto* loops = node.as<Loops>())
      return evaluate(loops->epilogue, node, gate, evaluate(loops->body, node, gate, {}));
    if (node.as<Gather>() != nullptr) return gathered(node, gate);
    if (multiplied_.insert(id).second) multiply(id);
    const std::string sum =
        fmt::format("sums{}[{}] + {}", static_cast<int>(id), gate, value_of(node.inputs[2], gate).code);
    return evaluate(node.as<MatMul>()->epilogue, node, gate, declare(DataType::Float32, sum, kInTrip));
  }

  void multiply(NodeId id) {
    const Node& node = body_.node(id);
    const std::string operand = value_of(node.inputs[0], 0).code;
    if (body_.value(node.inputs[1]).is_narrowed)
      add_if(fmt::format("overflows_half({})", operand), "p." + writer_.report(OverflowSign::Rounded),
             kInTrip);
    code_[kInTrip] +=
        fmt::format("float sums{0}[{1}];\nr.multiply(sums{0}, {2}, {3});\n", static_cast<int>(id),
                    recurrence_.gates_of(id), operand, recurrence_.gates_before(id) * gate_bytes_);
  }

  Variable gathered(const Node& node, std::int64_t gate) {
    const Variable given = value_of(node.inputs[1], 0);
    const std::string size = writer_.size(body_.type(node.inputs[0]).shape[0]);
    const Variable index =
        declare(DataType::Int64, fmt::format("{0} < 0 ? {0} + {1} : {0}", given.code, size), given.stage);
    const std::string is_inside = fmt::format("is_within({}, {})", index.code, size);
    add_if("!" + is_inside, writer_.failure(static_cast<int>(RunCheck::Index)), index.stage);
    const std::string element = read(node.inputs[0], fmt::format("{} * p.rows + r.row", index.code), gate);
    return {fmt::format("({} ? {} : 0)", is_inside, element), index.stage};
  }

  Variable evaluate(const Expr& expr, const Node& node, std::int64_t gate, const Variable& accumulator) {
    std::vector<Variable> terms;
    for (const Term& term : expr.terms) {
      std::vector<std::string> args;
      Stage stage = kBeforeTrips;
      for (const int arg : term.args) {
        args.push_back(terms[arg].code);
        stage = std::max(stage, terms[arg].stage);
      }
      if (term.op == ScalarOp::Checked) add_if("!" + args[1], writer_.failure(term.index), stage);
      terms.push_back(term.op == ScalarOp::Accumulator ? accumulator
                      : term.op == ScalarOp::Operand
                          ? value_of(node.inputs[term.index], gate)
                          : declare(term.type,
                                    term.op == ScalarOp::Checked ? args[0] : term_code(writer_, term, args),
                                    stage));
    }
    return terms.empty() ? accumulator : terms.back();
  }

  KernelWriter& writer_;
  const Recurrence& recurrence_;
  const Graph& body_;
  std::int64_t gate_bytes_;
  /// By value and gate.
  std::map<std::pair<ValueId, std::int64_t>, Variable> known_;
  std::set<ValueId> read_;
  std::set<NodeId> multiplied_;
  std::array<std::string, 3> code_;
  int variables_ = 0;
};

}  // namespace

std::string trips_code(KernelWriter& writer, const Recurrence& recurrence, std::int64_t gate_bytes) {
  return TripsWriter(writer, recurrence, gate_bytes).write();
}

}  // namespace pumice::cuda
