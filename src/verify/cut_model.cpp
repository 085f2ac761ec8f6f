#include "verify/cut_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "ir/node_symbols.h"
#include "ir/subgraphs.h"
#include "passes/rewriting.h"

namespace pumice::verifying {
namespace {

/// Unrolled loops and functions may give one name to several values, which then identifies none.
std::map<std::string, int> name_counts(const Graph& model, const std::vector<NodeId>& nodes) {
  std::map<std::string, int> counts;
  for (const NodeId id : nodes)
    for (const ValueId output : model.node(id).outputs) ++counts[model.value(output).name];
  return counts;
}

/// Codes that differ only in their zero point, such as UInt8 moved to Int8, round alike.
bool round_alike(const Type& a, const Type& b) {
  if (!a.quantization || !b.quantization) return same_storage(a, b);
  return a.quantization->scales == b.quantization->scales && !has_channel_scales(a);
}

/// Whether a float output only restates the codes that the engine stored, whose rounding it may then have.
bool is_made_of_codes(const Activation& output, const Activation& inner) {
  return inner.quantization && !output.quantization &&
         inner.values().bytes().text() == output.stored.bytes().text();
}

}  // namespace

void for_each_inner_node(const Node& node, const std::function<void(const Graph&, const Node&)>& visit) {
  const auto visit_graph = [&](const Graph& inner) {
    for (const NodeId id : inner.order()) visit(inner, inner.node(id));
  };
  if (const auto* loop = node.as<Loop>()) for_each_graph(*loop->body.graph, visit_graph);
  if (const auto* choice = node.as<If>())
    for (const Subgraph& branch : {choice->then_branch, choice->else_branch})
      for_each_graph(*branch.graph, visit_graph);
}

bool has_size_from_data(const Graph& graph, ValueId value) {
  std::vector<int> used;
  for (const Dim& size : graph.type(value).shape) size.list_symbols(used);
  return std::ranges::any_of(used, [&](int symbol) { return graph.symbols[symbol].from_data; });
}

CutModel::CutModel(const Graph& model, const ObservedRun& run) : graph_(model), inputs_(run.inputs) {
  for (int i = 0; i < std::ssize(inputs_); ++i) input_numbers_[model.inputs()[i]] = i;
  for (std::size_t i = 0; i < run.outputs.size(); ++i) {
    const Output& output = model.outputs()[i];
    outputs_.push_back({output.name, run.outputs[i], model.type(output.value).quantization});
  }
  find_checkpoints(model, run);
  for (int i = 0; i < std::ssize(checkpoints_); ++i) cut_at(i);
  find_pieces();
}

void CutModel::find_checkpoints(const Graph& model, const ObservedRun& run) {
  std::map<std::string_view, const Activation*> by_name;
  for (const Activation& activation : run.activations) by_name.emplace(activation.name, &activation);
  // An output is checked as the caller gets it, so that its last copy is checked too.
  std::map<ValueId, const Activation*> outputs;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const ValueId value = model.outputs()[i].value;
    const auto inner = by_name.find(model.value(value).name);
    const bool is_calibrated = !run.options.calib.empty() && inner != by_name.end();
    outputs.emplace(
        value, is_calibrated && is_made_of_codes(outputs_[i], *inner->second) ? inner->second : &outputs_[i]);
  }

  const std::vector<NodeId> nodes = model.needed_nodes();
  const std::map<std::string, int> counts = name_counts(model, nodes);
  for (const NodeId id : nodes) {
    for (const ValueId output : model.node(id).outputs) {
      const Value& value = model.value(output);
      const Activation* kept = outputs.contains(output) ? outputs[output] : nullptr;
      if (kept == nullptr && counts.at(value.name) == 1 && by_name.contains(value.name))
        kept = by_name[value.name];
      if (kept != nullptr && kept->storage().computed_as() == value.type.computed_as())
        checkpoints_.push_back({output, kept});
    }
  }
}

void CutModel::cut_at(int checkpoint) {
  const ValueId value = checkpoints_[checkpoint].value;
  const Activation& kept = *checkpoints_[checkpoint].kept;
  const Type type = graph_.type(value);
  // The nodes that follow take a size from data from the model's own run, which may differ from the engine's.
  if (has_size_from_data(graph_, value) || kept.stored.shape() != evaluate(type.shape, symbols())) return;

  const ValueId input = graph_.add_input(fmt::format("cut {}", checkpoint), type);
  input_numbers_[input] = static_cast<int>(inputs_.size());
  cut_checkpoints_[input] = checkpoint;
  inputs_.push_back(same_storage(type, kept.storage()) ? kept.stored : encode(kept.values(), type));
  graph_.replace_uses(value, input);
  const Node& producer = graph_.node(*graph_.producer(value));
  if (is_lossy(type) && round_alike(type, kept.storage()) && !producer.as<If>() && !producer.as<Loop>())
    set_storage(graph_, value, {});
}

void CutModel::find_pieces() {
  std::vector<int> position(graph_.node_count());
  int next = 0;
  for (const NodeId id : graph_.order()) position[static_cast<int>(id)] = next++;
  const std::vector<std::optional<NodeId>> setters = symbol_setters(graph_);

  for (Checkpoint& checkpoint : checkpoints_) {
    std::set<NodeId> seen;
    std::set<int> reads;
    const auto add = [&](std::optional<NodeId> id) {
      if (id && seen.insert(*id).second) checkpoint.nodes.push_back(*id);
    };
    add(graph_.producer(checkpoint.value));
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is walked.
    for (std::size_t i = 0; i < checkpoint.nodes.size(); ++i) {
      const Node& node = graph_.node(checkpoint.nodes[i]);
      for (const ValueId input : node.inputs) {
        add(graph_.producer(input));
        if (cut_checkpoints_.contains(input)) reads.insert(cut_checkpoints_[input]);
      }
      if (!setters.empty())
        for (const int symbol : symbols_used_by(graph_, node)) add(setters[symbol]);
    }
    std::ranges::sort(checkpoint.nodes, {}, [&](NodeId id) { return position[static_cast<int>(id)]; });
    checkpoint.reads.assign(reads.begin(), reads.end());
  }
}

const Tensor& CutModel::given(ValueId value) const {
  const Tensor* constant = graph_.constant(value);
  return constant != nullptr ? *constant : inputs_[input_numbers_.at(value)];
}

const std::string& CutModel::name_of(ValueId value) const {
  const auto cut = cut_checkpoints_.find(value);
  return graph_.value(cut != cut_checkpoints_.end() ? checkpoints_[cut->second].value : value).name;
}

const Quantization* CutModel::quantization_of(ValueId value) const {
  if (const std::optional<Quantization>& own = graph_.type(value).quantization) return &*own;
  if (const auto cut = cut_checkpoints_.find(value); cut != cut_checkpoints_.end()) {
    const std::optional<Quantization>& engines = checkpoints_[cut->second].kept->quantization;
    return engines ? &*engines : nullptr;
  }
  return graph_.producer(value) ? quantization_read_by(graph_.node(*graph_.producer(value))) : nullptr;
}

const Quantization* CutModel::quantization_read_by(const Node& node) const {
  const std::vector<ValueId> sources =
      is_conversion(graph_, node) ? node.inputs : selected_inputs(graph_, node);
  return sources.size() == 1 ? quantization_of(sources[0]) : nullptr;
}

Ints CutModel::symbols() const {
  Ints values;
  for (const Symbol& symbol : graph_.symbols) values.push_back(symbol.max);
  for (std::size_t i = 0; i < inputs_.size() && !cut_checkpoints_.contains(graph_.inputs()[i]); ++i) {
    const Shape& shape = graph_.type(graph_.inputs()[i]).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (const std::optional<int> symbol = shape[axis].as_symbol())
        values[*symbol] = inputs_[i].shape()[axis];
  }
  return values;
}

}  // namespace pumice::verifying
