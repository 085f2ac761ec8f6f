#include "ir/graph.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace pumice {

void Origin::absorb(const Origin& other) {
  if (&other == this) return;
  const auto known = std::ssize(sources);
  for (const Source& source : other.sources)
    if (std::find(sources.begin(), sources.begin() + known, source) == sources.begin() + known)
      sources.push_back(source);
  for (const Decision& decision : other.decisions) record(decision);
}

void Origin::record(Decision decision) {
  const auto same = [&](const Decision& other) {
    return other.applied == decision.applied && other.rule == decision.rule && other.why == decision.why;
  };
  if (std::none_of(decisions.begin(), decisions.end(), same)) decisions.push_back(std::move(decision));
}

std::string Origin::name() const {
  std::vector<std::string> names;
  for (const Source& source : sources) names.push_back(source.name);
  return join(names, "+");
}

ValueId Graph::add_value(Value value) {
  values_.push_back({.value = std::move(value)});
  return ValueId{value_count() - 1};
}

ValueId Graph::add_input(std::string name, Type type) {
  return inputs_.emplace_back(add_value({.name = std::move(name), .type = std::move(type)}));
}

ValueId Graph::add_constant(Tensor tensor, std::string name) {
  Type type{tensor.type(), to_shape(tensor.shape())};
  return add_value({std::move(name), std::move(type), std::move(tensor)});
}

void Graph::add_output(std::string name, ValueId value) {
  outputs_.push_back({std::move(name), value});
  ++values_[static_cast<int>(value)].output_count;
}

void Graph::set_output(int index, ValueId value) {
  --values_[static_cast<int>(outputs_[index].value)].output_count;
  outputs_[index].value = value;
  ++values_[static_cast<int>(value)].output_count;
}

std::vector<Type> Graph::types(std::span<const ValueId> ids) const {
  std::vector<Type> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(type(id));
  return result;
}

NodeId Graph::add_node(Op op, std::vector<ValueId> inputs, Origin origin) {
  std::vector<Type> results = infer_types(op, types(inputs));
  const NodeId id{node_count()};
  Node& node = nodes_.emplace_back().node;
  node.origin = std::move(origin);
  for (Type& result : results) {
    node.outputs.push_back(add_value({.type = std::move(result)}));
    values_.back().producer = id;
  }
  rewrite(id, std::move(op), std::move(inputs));
  return id;
}

ValueId Graph::add(Op op, std::vector<ValueId> inputs, Origin origin) {
  return node(add_node(std::move(op), std::move(inputs), std::move(origin))).output();
}

void Graph::link(NodeId node, int port) {
  NodeEntry& entry = nodes_[static_cast<int>(node)];
  ValueEntry& input = values_[static_cast<int>(entry.node.inputs[port])];
  entry.places[port] = static_cast<int>(input.users.size());
  input.users.push_back(node);
  input.ports.push_back(port);
}

void Graph::unlink(NodeId node, int port) {
  const NodeEntry& entry = nodes_[static_cast<int>(node)];
  ValueEntry& input = values_[static_cast<int>(entry.node.inputs[port])];
  const int place = entry.places[port];
  input.users[place] = input.users.back();
  input.ports[place] = input.ports.back();
  nodes_[static_cast<int>(input.users[place])].places[input.ports[place]] = place;
  input.users.pop_back();
  input.ports.pop_back();
}

void Graph::rewrite(NodeId node, Op op, std::vector<ValueId> inputs) {
  NodeEntry& entry = nodes_[static_cast<int>(node)];
  ensure(!entry.removed, "a removed node was rewritten");
  for (int port = 0; port < std::ssize(entry.node.inputs); ++port) unlink(node, port);
  entry.node.op = std::move(op);
  entry.node.inputs = std::move(inputs);
  entry.places.resize(entry.node.inputs.size());
  for (int port = 0; port < std::ssize(entry.node.inputs); ++port) link(node, port);
}

void Graph::replace_uses(ValueId value, ValueId replacement) {
  if (value == replacement) return;
  const ValueEntry& old = values_[static_cast<int>(value)];
  const std::vector<NodeId> readers = old.users;
  const std::vector<int> ports = old.ports;
  for (std::size_t i = 0; i < readers.size(); ++i) {
    if (readers[i] == producer(replacement)) continue;
    unlink(readers[i], ports[i]);
    nodes_[static_cast<int>(readers[i])].node.inputs[ports[i]] = replacement;
    link(readers[i], ports[i]);
  }
  for (int i = 0; old.output_count > 0; ++i)
    if (outputs_[i].value == value) set_output(i, replacement);
  if (this->value(replacement).name.empty()) this->value(replacement).name = old.value.name;
}

void Graph::remove(NodeId node) {
  NodeEntry& entry = nodes_[static_cast<int>(node)];
  ensure(!entry.removed, "a node was removed twice");
  for (const ValueId output : entry.node.outputs) {
    ensure(users(output).empty() && !is_output(output), "a node that is still read was removed");
    values_[static_cast<int>(output)].producer.reset();
  }
  for (int port = 0; port < std::ssize(entry.node.inputs); ++port) unlink(node, port);
  entry.removed = true;
}

bool Graph::is_output(ValueId id) const { return values_[static_cast<int>(id)].output_count > 0; }

std::optional<NodeId> Graph::only_user(ValueId id) const {
  const std::vector<NodeId>& readers = users(id);
  if (readers.empty() || is_output(id)) return std::nullopt;
  for (const NodeId reader : readers)
    if (reader != readers[0]) return std::nullopt;
  return readers[0];
}

}  // namespace pumice
