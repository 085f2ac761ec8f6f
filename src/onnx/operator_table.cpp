#include "onnx/operator_table.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "ir/custom_operators.h"
#include "onnx/limits.h"
#include "targets/dla/profiles/operators.h"

namespace pumice::onnx {
namespace {

/// Walks all that a model would run, without writing its functions out.
class OperatorSurvey {
 public:
  explicit OperatorSurvey(const Model& model) : model_(model) {}

  /// The nodes that use each operator that Pumice lacks.
  std::map<std::string, std::vector<std::string>> lacking;

  /// Gives the number of nodes, with functions written out.
  std::int64_t visit(const ModelGraph& graph, const Opsets& opsets, int depth) {
    std::int64_t count = 0;
    for (const ModelNode& node : graph.nodes) {
      const ModelFunction* function = model_.function_for(node);
      if (function || has_graphs(node)) check_depth(node, depth);
      if (!function) note_if_lacking(node, opsets);
      count += function ? visit_function(*function, depth + 1) + 1 : 1;
      for (const Attribute& attribute : node.attributes) {
        for (const ModelGraph& inner : attribute.graphs) count += visit(inner, opsets, depth + 1);
      }
      if (count > kMostNodes) {
        bad_input("model-too-large",
                  fmt::format("with {} and the functions that it calls, the model has more than {} nodes",
                              describe(node), kMostNodes),
                  "split the model, or repeat its layers with a Loop");
      }
    }
    return count;
  }

 private:
  static bool has_graphs(const ModelNode& node) {
    return std::any_of(node.attributes.begin(), node.attributes.end(),
                       [](const Attribute& attribute) { return !attribute.graphs.empty(); });
  }

  static void check_depth(const ModelNode& node, int depth) {
    if (depth < kDeepestNesting) return;
    bad_input(
        "model-too-deep",
        fmt::format("at {}, subgraphs and functions nest more than {} deep", describe(node), kDeepestNesting),
        "flatten the model; a function may not call itself");
  }

  std::int64_t visit_function(const ModelFunction& function, int depth) {
    if (const auto found = sizes_.find(&function); found != sizes_.end()) return found->second;
    const std::int64_t count = visit(function.body, function.opsets, depth);
    return sizes_[&function] = count;
  }

  void note_if_lacking(const ModelNode& node, const Opsets& opsets) {
    const Operator* found = find_operator(node);
    if (found == &custom_operator()) return;
    const auto opset = opsets.find(node.domain);
    std::string name = printable(operator_name(node));
    if (found && opset == opsets.end()) {
      bad_input("opset", fmt::format("{} is of a domain for which the model names no opset", describe(node)),
                "export the model again");
    }
    if (found && opset->second < found->since) {
      name += fmt::format(" in opset {} (it runs from opset {} on)", opset->second, found->since);
    } else if (found && opset->second > kNewestOpset) {
      unsupported("opset",
                  fmt::format("the model uses opset {}; the newest that Pumice knows is {}", opset->second,
                              kNewestOpset),
                  "export it with an older opset");
    } else if (found) {
      return;
    }
    lacking[name].push_back(in_quotes(node.name));
  }

  const Model& model_;
  std::map<const ModelFunction*, std::int64_t> sizes_;
};

std::string_view narrow_type_support(OperatorKind kind) {
  switch (kind) {
    case OperatorKind::Product: return "multiplies | multiplies";
    case OperatorKind::Move: return "yes | yes";
    case OperatorKind::Arithmetic:
    case OperatorKind::Conversion: return "storage | storage";
    case OperatorKind::Quantized: return "storage | yes";
    case OperatorKind::Exact:
    case OperatorKind::Control: break;
  }
  return "- | -";
}

}  // namespace

const std::map<std::string_view, Operator>& all_operators() {
  static const std::map<std::string_view, Operator> table = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family :
         {attention_operators,   control_flow_operators,  convolution_operators, detection_operators,
          elementwise_operators, generator_operators,     indexing_operators,    loss_operators,
          matrix_operators,      normalization_operators, pooling_operators,     quantization_operators,
          recurrent_operators,   reduction_operators,     resize_operators,      sampling_operators,
          sequence_operators,    shape_operators,         signal_operators,      slicing_operators}) {
      for (const Operator& each : family())
        ensure(all.emplace(each.name, each).second, "an operator is listed twice");
    }
    return all;
  }();
  return table;
}

std::string operator_name(const ModelNode& node) {
  return node.domain.empty() ? node.op_type : node.domain + ":" + node.op_type;
}

const Operator* find_operator(const ModelNode& node) {
  if (!node.domain.empty() && find_custom_operator(operator_name(node))) return &custom_operator();
  const auto found = all_operators().find(operator_name(node));
  return found == all_operators().end() ? nullptr : &found->second;
}

Array lower_as(std::string_view name, const Call& call, Items inputs) {
  Call standard{call.scope, call.builder, call.node, kNewestOpset, std::move(inputs)};
  return *all_operators().at(name).lower(standard).items.front().tensor;
}

void check_operators(const Model& model) {
  OperatorSurvey survey(model);
  survey.visit(model.graph, model.opsets, 0);
  if (survey.lacking.empty()) return;
  constexpr std::size_t kMostNamed = 8;
  std::string cause = fmt::format(
      "the model uses {} that Pumice cannot run:",
      survey.lacking.size() == 1 ? "an operator" : fmt::format("{} operators", survey.lacking.size()));
  for (const auto& [name, nodes] : survey.lacking) {
    const std::size_t named = std::min(nodes.size(), kMostNamed);
    cause += fmt::format("\n  {}, at {}", name, join(std::span(nodes).first(named), ", "));
    if (nodes.size() > named) cause += fmt::format(" and {} more nodes", nodes.size() - named);
  }
  unsupported("unsupported-operator", cause,
              "export the model in opset 7 or later with the operators of docs/operators.md, or define each "
              "missing one as a function in the model or in a --plugin");
}

std::string operator_table_text() {
  std::string text =
      "| Operator | Opsets | FP16 | INT8 | DLA | Shape inputs | Limits |\n"
      "|---|---|---|---|---|---|---|\n";
  for (const auto& [name, each] : all_operators()) {
    std::vector<std::string> inputs;
    for (const int index : each.shape_inputs) inputs.push_back(std::to_string(index));
    const bool is_standard = name.find(':') == std::string_view::npos;
    text += fmt::format(
        "| {} | {} | {} | {} | {} | {} |\n", name,
        is_standard ? fmt::format("{}-{}", each.since, kNewestOpset) : std::to_string(each.since),
        narrow_type_support(each.kind), dla::operator_support_text(name), join(inputs, ", "), each.limits);
  }
  return text;
}

}  // namespace pumice::onnx
