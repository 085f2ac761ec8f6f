// If and Loop. The host takes the decisions, and the tensors stay on the GPU.
#include <fmt/core.h>

#include "base/text.h"
#include "ir/expr_builder.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kHostDecides(
    "gpu-control-flow",
    "The host waits for the GPU at each If and each trip of a Loop, and then also at each size that comes "
    "from data. Such an engine launches its kernels one by one, not as a CUDA graph.");

std::vector<View> input_views(Lowering& lowering, const Node& node, std::size_t first) {
  std::vector<View> views;
  for (std::size_t i = first; i < node.inputs.size(); ++i) views.push_back(lowering.view(node.inputs[i]));
  return views;
}

View new_dense_view(Lowering& lowering, const Node& node, const Type& type) {
  return lowering.storage().allocate(node.origin.name(), type, Layout::row_major(type.rank()));
}

/// `view`'s buffer, holding a dense tensor of another shape.
View dense_in_place_of(const View& view, const Shape& shape) {
  View result{view.type, view.place, Shape(shape.size(), 1)};
  result.type.shape = shape;
  for (int axis = result.rank() - 1; axis > 0; --axis)
    result.strides[axis - 1] = result.strides[axis] * shape[axis];
  return result;
}

void lower_branch(Lowering& lowering, const Node& node, const Graph& branch, std::span<const View> results,
                  std::vector<Step>& steps) {
  std::vector<View> outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back(dense_in_place_of(results[i], branch.type(branch.outputs()[i].value).shape));
  steps = lowering.steps_of([&] { lowering.add_graph(branch, input_views(lowering, node, 1), outputs); });
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (int axis = 0; axis < results[i].rank(); ++axis) {
      const Dim &size = results[i].type.shape[axis], &actual = outputs[i].type.shape[axis];
      const std::optional<int> symbol = size.as_symbol();
      if (symbol && size != actual && lowering.storage().depends_on_data(size))
        steps.push_back({.kind = Step::Kind::SetSymbol, .symbol = *symbol, .value = actual});
    }
  }
}

void lower_if(Lowering& lowering, const Node& node, const If& choice) {
  std::vector<View> results;
  for (const ValueId output : node.outputs) {
    results.push_back(new_dense_view(lowering, node, lowering.graph().type(output)));
    lowering.define(output, results.back());
  }
  Step step{.kind = Step::Kind::If, .condition = lowering.view(node.inputs[0]).place};
  lower_branch(lowering, node, *choice.then_branch.graph, results, step.body);
  lower_branch(lowering, node, *choice.else_branch.graph, results, step.otherwise);
  lowering.add_step(std::move(step));
}

class LoopLowering {
 public:
  LoopLowering(Lowering& lowering, const Node& node, const Loop& loop)
      : lowering_(lowering), node_(node), loop_(loop), body_(*loop.body.graph) {}

  void lower() {
    Storage& storage = lowering_.storage();
    const bool stacks = std::ssize(node_.outputs) > loop_.carried;
    step_.symbol = static_cast<int>(storage.symbols.size());
    storage.symbols.push_back(
        {fmt::format("{}.trips", node_.origin.name()), 0, 0, stacks ? storage.most(loop_.trips) : INT64_MAX});
    step_.number = lowering_.view(node_.inputs[0]).place;

    // The body reads one set of carried values, the condition first, and writes another.
    std::vector<View> inputs = input_views(lowering_, node_, 0), outputs;
    inputs[0] = new_dense_view(lowering_, node_, body_.type(body_.inputs()[0]));
    for (int i = 0; i <= loop_.carried; ++i) {
      const Type& type = body_.type(body_.inputs()[i + 1]);
      const View start = inputs[i + 1];
      inputs[i + 1] = new_dense_view(lowering_, node_, type);
      lowering_.add_copy(lowering_.helper_layer(node_, "start", start, inputs[i + 1]),
                         broadcast_scalar(start, type), inputs[i + 1]);
      outputs.push_back(
          new_dense_view(lowering_, node_, stored_as(type, body_.type(body_.outputs()[i].value).shape)));
    }
    step_.condition = always_goes_on() ? lowering_.view(node_.inputs[1]).place : inputs[1].place;
    for (std::size_t i = loop_.carried; i < node_.outputs.size(); ++i)
      outputs.push_back(slot_in_stack(node_.outputs[i]));

    step_.body = lowering_.steps_of([&] {
      write_trip_number(inputs[0]);
      lowering_.add_graph(body_, inputs, outputs);
      for (int i = always_goes_on() ? 1 : 0; i <= loop_.carried; ++i)
        lowering_.add_copy(lowering_.helper_layer(node_, "carry", outputs[i], inputs[i + 1]),
                           broadcast_scalar(outputs[i], inputs[i + 1].type), inputs[i + 1]);
    });

    const Dim trips_made = Dim::symbol(step_.symbol);
    lowering_.add_step(std::move(step_));
    if (const auto symbol = loop_.trips.as_symbol(); symbol && storage.depends_on_data(loop_.trips))
      lowering_.add_step({.kind = Step::Kind::SetSymbol, .symbol = *symbol, .value = trips_made});
    for (int i = 0; i < loop_.carried; ++i) lowering_.define(node_.outputs[i], inputs[i + 2]);
  }

 private:
  static Type stored_as(Type type, Shape shape) {
    type.shape = std::move(shape);
    return type;
  }
  /// A condition may be a scalar in one place and have an axis in another.
  static View broadcast_scalar(const View& view, const Type& type) {
    return view.type.count() == Dim(1) ? dense_in_place_of(view, type.shape) : view;
  }

  /// The condition is a constant that the body passes on, or is true throughout.
  bool always_goes_on() const {
    if (lowering_.graph().constant(node_.inputs[1]) == nullptr) return false;
    const ValueId next = body_.outputs()[0].value;
    return next == body_.inputs()[1] ||
           (body_.constant(next) != nullptr && to_ints(*body_.constant(next)).at(0) != 0);
  }

  void write_trip_number(const View& view) {
    const ValueId number = body_.inputs()[0];
    if (body_.users(number).empty() && !body_.is_output(number)) return;
    ExprBuilder e;
    const Loops write{.shape = view.type.shape,
                      .body = e.finish(e.size(Dim::symbol(step_.symbol), DataType::Int64))};
    lowering_.add_job(lowering_.helper_layer(node_, "trip", view, view),
                      {loops_kernel(write, {}, view, lowering_.storage(), lowering_.target())});
  }

  View slot_in_stack(ValueId output) {
    const View stack = new_dense_view(lowering_, node_, lowering_.graph().type(output));
    lowering_.define(output, stack);
    View slot = piece_of(stack, 0, Dim::symbol(step_.symbol), 1);
    slot.type.shape.erase(slot.type.shape.begin());
    slot.strides.erase(slot.strides.begin());
    return slot;
  }

  Lowering& lowering_;
  const Node& node_;
  const Loop& loop_;
  const Graph& body_;
  Step step_{.kind = Step::Kind::Loop};
};

}  // namespace

void lower_control_flow(Lowering& lowering, const Node& node) {
  if (node.as<Loop>() != nullptr) {
    const std::optional<Decision> obstacle = lower_recurrence(lowering, node);
    if (!obstacle) return;
    lowering.add_decision(*obstacle);
  }
  lowering.add_decision(kHostDecides.applied(
      fmt::format("the host steers {} {}", name_of(node.op), in_quotes(node.origin.name()))));
  if (const auto* choice = node.as<If>())
    lower_if(lowering, node, *choice);
  else
    LoopLowering(lowering, node, *node.as<Loop>()).lower();
}

}  // namespace pumice::cuda
