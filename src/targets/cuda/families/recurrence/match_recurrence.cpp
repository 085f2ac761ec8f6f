#include <fmt/core.h>

#include <algorithm>

#include "passes/rewriting.h"
#include "targets/cuda/families/recurrence/recurrence.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

/// A block must be able to hold a whole row, with a thread for each unit.
constexpr std::int64_t kWidestState = 1024;
constexpr std::int64_t kMostGates = 8, kMostBodyNodes = 64;
/// A kernel cannot be interrupted, so a Loop that may run for minutes stays with the host.
constexpr std::int64_t kMostKernelTrips = 1 << 20;

bool is_whole_gates(const Recurrence& recurrence, const Dim& columns) {
  return columns.is_static() && columns.value() % recurrence.width == 0;
}

bool fits_rows(const Recurrence& recurrence, const Type& type) {
  if (type.rank() > 2 || type.quantization) return false;
  const Shape shape = broadcast_shapes(type.shape, {1, 1});
  return (shape[0] == Dim(1) || shape[0] == recurrence.rows) &&
         (shape[1] == Dim(1) || (shape[1] != Dim(0) && is_whole_gates(recurrence, shape[1])));
}

bool is_state(const Recurrence& recurrence, const Type& type) {
  return type.shape == Shape{recurrence.rows, recurrence.width} && type.computed_as() == DataType::Float32 &&
         !type.quantization;
}

bool is_pointwise(const Expr& expr) {
  return std::ranges::none_of(expr.terms, [](const Term& term) {
    return term.op == ScalarOp::Coordinate || term.op == ScalarOp::Load;
  });
}

bool treats_rows_alone(const Recurrence& recurrence, const Node& node) {
  const Graph& body = recurrence.body();
  if (!fits_rows(recurrence, body.type(node.output()))) return false;
  // A step's number is counted from the last by such a node, if the length has a range.
  if (const auto* loops = node.as<Loops>())
    return loops->reduced.empty() && is_pointwise(loops->body) && is_pointwise(loops->epilogue);
  if (node.inputs.empty()) return false;
  const Type& data = body.type(node.inputs[0]);
  if (const auto* slice = node.as<Slice>())
    return data.rank() > 0 &&
           (data.rank() == 1 || (slice->sizes[0] == data.shape[0] && slice->steps[0] == 1)) &&
           slice->steps.back() == 1 && is_whole_gates(recurrence, slice->starts.back()) &&
           is_whole_gates(recurrence, slice->sizes.back());
  if (const auto* gather = node.as<Gather>())
    return gather->axis == 0 && data.rank() == 3 && body.type(node.inputs[1]).rank() == 0;
  if (node.as<MatMul>() == nullptr) return node.as<Pointwise>() != nullptr;
  const Type& weights = body.type(node.inputs[1]);
  return is_state(recurrence, data) && has_constant_matrix(body, node) &&
         is_whole_gates(recurrence, weights.shape.back()) &&
         (weights.element == DataType::Float16 || weights.element == DataType::Float32);
}

}  // namespace

Obstacle match_recurrence(const Graph& graph, const Node& node, const Storage& storage,
                          Recurrence& recurrence) {
  const Loop& loop = recurrence.loop = *node.as<Loop>();
  const Graph& body = recurrence.body();
  if (storage.depends_on_data(loop.trips)) return "its number of trips comes from data";
  const Shape state = loop.carried > 0 ? graph.type(node.inputs[kFirstCarriedInput]).shape : Shape();
  if (state.size() != 2 || !state[1].is_static() || state[1].value() < 2)
    return "its state is not a matrix of a fixed width";
  recurrence.rows = state[0];
  recurrence.width = state[1].value();
  if (recurrence.width > kWidestState)
    return fmt::format("its state is {} wide, and the kernel takes {}", recurrence.width, kWidestState);
  if (storage.most(loop.trips) > kMostKernelTrips)
    return fmt::format("it may make more than {} trips", kMostKernelTrips);
  for (std::size_t i = 1; i < body.outputs().size(); ++i)
    if (!is_state(recurrence, body.type(body.outputs()[i].value)))
      return "its results are not all floats of its state's shape";
  for (const ValueId input : body.inputs()) {
    const Type& type = body.type(input);
    if (type.quantization) return "it reads quantized values";
    if (type.rank() == 3 && storage.most(type.shape[0] * recurrence.rows) > INT32_MAX)
      return "it reads more than 2^31 rows";
  }
  if (storage.most(loop.trips * recurrence.rows) > INT32_MAX) return "it writes more than 2^31 rows";

  const std::vector<NodeId> order = body.order();
  if (std::ssize(order) > kMostBodyNodes)
    return fmt::format("its body has more than {} steps", kMostBodyNodes);
  for (const NodeId id : order) {
    const Node& step = body.node(id);
    if (!treats_rows_alone(recurrence, step))
      return fmt::format(
          "{} is not pointwise, a slice of whole gates or a product of the state with float weights",
          node_text(step));
    if (step.as<MatMul>() == nullptr) continue;
    const DataType element = body.type(step.inputs[1]).element;
    if (!recurrence.products.empty() && element != recurrence.element)
      return "its products have different precisions";
    recurrence.products.push_back(id);
    recurrence.element = element;
  }
  if (recurrence.products.empty()) return "it multiplies by no weights";
  if (recurrence.gates_before() > kMostGates) return fmt::format("it has more than {} gates", kMostGates);
  return std::nullopt;
}

}  // namespace pumice::cuda
