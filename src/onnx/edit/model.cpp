// The links between nodes, and the edits that change them.
#include "onnx/edit/model.h"

#include <algorithm>

#include "base/errors.h"
#include "base/reversed.h"

namespace pumice::onnx::edit {
namespace {

std::vector<std::string> all_reads(const Node& node) {
  std::vector<std::string> reads = node.inputs;
  reads.insert(reads.end(), node.outer_reads.begin(), node.outer_reads.end());
  std::erase(reads, "");
  return reads;
}

bool lists(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

std::vector<const Node*> Model::nodes() const {
  std::vector<const Node*> order;
  std::vector<bool> is_seen(nodes_.size());
  // The stack is our own, since a chain may be any length. Each step has the reads that it has yet to follow.
  std::vector<std::pair<const Node*, std::vector<std::string>>> path;
  const auto enter = [&](const Node* node) {
    if (node == nullptr || is_seen[node->id]) return;
    is_seen[node->id] = true;
    path.emplace_back(node, all_reads(*node));
    std::reverse(path.back().second.begin(), path.back().second.end());
  };
  for (const Entry& root : nodes_) {
    if (!root.removed) enter(&root.node);
    while (!path.empty()) {
      auto& [node, reads] = path.back();
      if (reads.empty()) {
        order.push_back(node);
        path.pop_back();
      } else {
        const Node* needed = producer(reads.back());
        reads.pop_back();
        enter(needed);
      }
    }
  }
  return order;
}

const Node* Model::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? nullptr : &node(found->second);
}

std::vector<const Node*> Model::users(const std::string& tensor) const {
  std::vector<const Node*> found;
  if (const auto ids = users_.find(tensor); ids != users_.end())
    for (const int id : ids->second) found.push_back(&node(id));
  return found;
}

const Node* Model::only_user(const std::string& tensor) const {
  const std::vector<const Node*> all = users(tensor);
  return all.size() == 1 && !is_pinned(tensor) ? all[0] : nullptr;
}

bool Model::is_pinned(const std::string& tensor) const {
  const std::vector<const Node*> all = users(tensor);
  return lists(outputs_, tensor) || std::any_of(all.begin(), all.end(), [&](const Node* user) {
           return lists(user->outer_reads, tensor);
         });
}

std::string Model::add_constant(const std::string& wanted, Tensor value) {
  std::string name = new_name(wanted);
  initializers_[name].value = std::move(value);
  return name;
}

void Model::set_constant_input(const Node& node, std::size_t index, Tensor value) {
  const std::string name = node.input(index);
  const bool is_own =
      only_user(name) != nullptr && std::count(node.inputs.begin(), node.inputs.end(), name) == 1;
  if (is_own && initializers_.contains(name)) {
    initializers_[name].value = std::move(value);
  } else if (is_own && producer(name) != nullptr && producer(name)->is("Constant")) {
    node_values_[producer(name)->id] = std::move(value);
  } else {
    set_input(
        node, index,
        add_constant(name.empty() ? fmt::format("{}_input_{}", node.name, index) : name, std::move(value)));
  }
}

std::string Model::new_name(const std::string& wanted) {
  std::string name = wanted;
  for (int number = 2; name.empty() || !names_.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

void Model::link(const Node& node) {
  names_.insert(node.name);
  for (const std::string& name : all_reads(node)) users_[name].insert(node.id);
  for (const std::string& name : node.outputs) {
    if (name.empty()) continue;
    ensure(producers_.emplace(name, node.id).second, "an edit defines a tensor twice");
    names_.insert(name);
  }
}

void Model::unlink(const Node& node) {
  for (const std::string& name : all_reads(node)) users_[name].erase(node.id);
  for (const std::string& name : node.outputs) producers_.erase(name);
}

const Node& Model::add(Node node) {
  node.id = static_cast<int>(nodes_.size());
  nodes_.push_back({std::move(node)});
  link(nodes_.back().node);
  return nodes_.back().node;
}

std::string Model::add(const std::string& wanted, std::string op_type, std::vector<std::string> inputs,
                       std::map<std::string, AttributeValue> attributes) {
  const std::string name = new_name(wanted);
  return add({name,
              std::move(op_type),
              std::move(inputs),
              {new_name(name + "_output")},
              std::move(attributes)})
      .output();
}

void Model::update(Node edited) {
  Entry& entry = nodes_.at(edited.id);
  ensure(!entry.removed, "an edit changes a node that has been removed");
  unlink(entry.node);
  entry.node = std::move(edited);
  link(entry.node);
}

void Model::set_input(const Node& node, std::size_t index, std::string tensor) {
  Node edited = this->node(node.id);
  if (edited.inputs.size() <= index) edited.inputs.resize(index + 1);
  edited.inputs[index] = std::move(tensor);
  update(std::move(edited));
}

void Model::set_attribute(const Node& node, const std::string& name, AttributeValue value) {
  nodes_.at(node.id).node.attributes[name] = std::move(value);
}

void Model::remove(const Node& node) {
  Entry& entry = nodes_.at(node.id);
  if (!entry.removed) unlink(entry.node);
  entry.removed = true;
}

std::string Model::bypass(const Node& node, std::string tensor) {
  std::string output = node.output();
  if (!is_pinned(output)) {
    for (const Node* user : users(output)) {
      Node edited = *user;
      std::replace(edited.inputs.begin(), edited.inputs.end(), output, tensor);
      update(std::move(edited));
    }
    remove(node);
    return tensor;
  }
  if (producer(tensor) != nullptr && !is_pinned(tensor)) {
    remove(node);
    rename(tensor, output);
  } else {
    update(
        {.name = node.name, .op_type = "Identity", .inputs = {tensor}, .outputs = {output}, .id = node.id});
  }
  return output;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a reference could be to the name that it changes.
void Model::rename(std::string tensor, const std::string& name) {
  ensure(producer(tensor) != nullptr && !is_pinned(tensor),
         "an edit renames a tensor that must keep its name");
  std::vector<const Node*> touched = users(tensor);
  touched.push_back(producer(tensor));
  for (const Node* node : touched) {
    Node edited = *node;
    std::replace(edited.inputs.begin(), edited.inputs.end(), tensor, name);
    std::replace(edited.outputs.begin(), edited.outputs.end(), tensor, name);
    update(std::move(edited));
  }
}

void Model::remove_dead_code() {
  const auto is_needed = [&](const std::string& name) {
    return !users(name).empty() || lists(outputs_, name);
  };
  const std::vector<const Node*> order = nodes();
  for (const Node* node : reversed(order))
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) remove(*node);
  std::erase_if(initializers_, [&](const auto& entry) { return !is_needed(entry.first); });
}

}  // namespace pumice::onnx::edit
