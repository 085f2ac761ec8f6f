#include "onnx/edit/node.h"

#include "base/text.h"

namespace pumice::onnx::edit {
namespace {

template <class Value>
Value attribute_or(const Node& node, const std::string& name, Value fallback) {
  const auto found = node.attributes.find(name);
  const Value* value = found == node.attributes.end() ? nullptr : std::get_if<Value>(&found->second);
  return value != nullptr ? *value : std::move(fallback);
}

}  // namespace

const std::string& Node::input(std::size_t index) const {
  static const std::string kLeftOut;
  return index < inputs.size() ? inputs[index] : kLeftOut;
}

std::int64_t Node::integer(const std::string& attribute, std::int64_t fallback) const {
  return attribute_or(*this, attribute, fallback);
}

float Node::real(const std::string& attribute, float fallback) const {
  return attribute_or(*this, attribute, fallback);
}

std::string Node::text(const std::string& attribute, std::string fallback) const {
  return attribute_or(*this, attribute, std::move(fallback));
}

Ints Node::integers(const std::string& attribute, Ints fallback) const {
  return attribute_or(*this, attribute, std::move(fallback));
}

std::vector<float> Node::reals(const std::string& attribute) const {
  return attribute_or(*this, attribute, std::vector<float>());
}

std::string describe(const Node& node) { return printable(node.op_type) + " " + in_quotes(node.name); }

}  // namespace pumice::onnx::edit
