#include "passes/precision/float8.h"

#include "base/errors.h"
#include "base/text.h"
#include "ir/subgraphs.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kWideFloat8(
    "fp8-as-floats",
    "FP8 tensor cores need sm_89 or later, and NVRTC 12.4 or later. Any other device rounds each FP8 tensor "
    "as they would, and multiplies the same values in wider arithmetic.");

/// The rounding joins the node's own expression if it has one, so that nothing is rounded twice.
void round_in_floats(Graph& graph, NodeId id, ValueId value) {
  const Type type = graph.type(value);
  const Node& node = graph.node(id);
  set_storage(graph, value, {});
  ExprBuilder e;
  if (const Expr* expr = result_expr(node)) {
    const Scalar result = expr->empty() ? e.accumulator() : e.splice(*expr, {});
    graph.rewrite(id, with_result_expr(node.op, e.finish(as_stored(result, type))), node.inputs);
  } else {
    graph.replace_uses(value, graph.add(Pointwise{e.finish(as_stored(e.operand(0, DataType::Float32), type))},
                                        {value}, {.sources = node.origin.sources}));
  }
}

}  // namespace

void spell_out_float8(Graph& graph) {
  const std::vector<NodeId> order = graph.order();
  for (const NodeId id : order) {
    const Node& node = graph.node(id);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const ValueId value = node.inputs[input];
      if (graph.type(value).element != DataType::Float8 || !graph.constant(value)) continue;
      set_input(graph, id, input,
                graph.add_constant(decoded_constant(graph, value), graph.value(value).name));
      if (is_product(node)) graph.origin(id).record(kWideFloat8.declined("this target has no FP8 products"));
    }
    for (const ValueId output : node.outputs)
      if (graph.type(output).element == DataType::Float8) round_in_floats(graph, id, output);
  }
}

void check_narrow_floats(const Graph& graph, const BuildOptions& options) {
  bool has_float8 = false;
  for_each_graph(graph, [&](const Graph& inner) {
    for (const Output& output : inner.outputs())
      if (inner.type(output.value).element == DataType::Float8)
        unsupported("unsupported-type",
                    fmt::format("the output {} has element type float8e4m3fn", in_quotes(output.name)),
                    "add a DequantizeLinear before that output");
    for (int index = 0; index < inner.value_count(); ++index)
      has_float8 |= inner.type(ValueId{index}).element == DataType::Float8;
  });
  if (options.device != Device::Dla) return;
  const auto refuse = [](Precision precision) {
    if (precision == Precision::Bf16 || precision == Precision::Fp8)
      bad_input("dla-precision", fmt::format("a DLA has no {}", name_of(precision)),
                "use FP16 or INT8, or build for the GPU");
  };
  refuse(has_float8 ? Precision::Fp8 : options.precision);
  for (const LayerPrecision& entry : options.layer_precisions) refuse(entry.precision);
}

}  // namespace pumice
