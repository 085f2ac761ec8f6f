// Sequences and optional values inside a model. They exist only while it is read, so a sequence's length and
// the places in it must be known by then.
#include "onnx/limits.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

Items only_sequence(Arrays tensors) { return {Item::sequence_of(std::move(tensors))}; }

Results lower_identity(Call& c) {
  require(c.input_count() > 0, "it lacks its input");
  return Items{c.inputs.front()};
}

Results lower_optional(Call& c) { return Items{c.has(0) ? c.inputs.front() : Item()}; }

Results lower_optional_has_element(Call& c) {
  return filled(c.builder, {}, c.has(0) ? 1 : 0, DataType::Bool);
}

Results lower_optional_get_element(Call& c) {
  require(c.has(0), "its input is empty");
  return Items{c.inputs.front()};
}

/// The place that input `index` names, among `places` of them. A negative one counts from the end.
std::int64_t place_in_sequence(const Call& c, int index, std::int64_t places) {
  const std::int64_t length = std::ssize(c.sequence(0));
  const std::int64_t given = c.has(index) ? c.known_int(index) : places - 1;
  const std::int64_t place = given < 0 ? given + length : given;
  if (place < 0 || place >= places)
    reject(fmt::format("position {} is out of range for {} tensors", given, length));
  return place;
}

Results lower_sequence_construct(Call& c) {
  Arrays tensors;
  for (int i = 0; i < c.input_count(); ++i) tensors.push_back(c.like(i, c.input(0)));
  return only_sequence(tensors);
}

Results lower_sequence_empty(Call&) { return only_sequence({}); }

Results lower_sequence_length(Call& c) { return int64_scalar(c.builder, std::ssize(c.sequence(0))); }

Results lower_sequence_at(Call& c) {
  return c.sequence(0)[place_in_sequence(c, 1, std::ssize(c.sequence(0)))];
}

Results lower_sequence_insert(Call& c) {
  Arrays tensors = c.sequence(0);
  const Array added = tensors.empty() ? c.input(1) : c.like(1, tensors.front());
  tensors.insert(tensors.begin() + place_in_sequence(c, 2, std::ssize(tensors) + 1), added);
  return only_sequence(tensors);
}

Results lower_sequence_erase(Call& c) {
  Arrays tensors = c.sequence(0);
  tensors.erase(tensors.begin() + place_in_sequence(c, 1, std::ssize(tensors)));
  return only_sequence(tensors);
}

Results lower_concat_from_sequence(Call& c) {
  Arrays parts;
  for (const Array& part : c.sequence(0)) parts.push_back(c.builder.capture(part));
  require(!parts.empty(), "its sequence is empty");
  const int rank = parts.front().rank();
  return c.flag("new_axis") ? stack(parts, c.axis(rank + 1, {})) : concat(parts, c.axis(rank, {}));
}

Results lower_split_to_sequence(Call& c) {
  const Array x = c.input(0);
  const int axis = c.axis(x.rank(), 0);
  Shape sizes;
  if (c.has(1) && c.input(1).rank() > 0) {
    sizes = c.known_dims(1);
  } else {
    const std::int64_t step = c.has(1) ? c.known_int(1) : 1;
    require(step > 0, "the size of its parts is not positive");
    for (std::int64_t left = x.size(axis); left > 0 && std::ssize(sizes) <= kMostUnrolledTrips;
         left -= step) {
      sizes.emplace_back(std::min(step, left));
    }
  }
  Arrays parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    const Array part = slice_axis(x, axis, start, size);
    parts.push_back(c.has(1) || c.flag("keepdims", true) ? part : remove_axes(part, {axis}));
    start = start + size;
  }
  Items result = only_sequence(parts);
  require(!never_equal(start, x.dim(axis)), "its parts do not add up to the axis");
  return result;
}

Results lower_sequence_map(Call& c) {
  const ModelGraph& body = c.graph("body");
  std::vector<Arrays> outputs(body.outputs.size());
  for (std::size_t place = 0; place < c.sequence(0).size(); ++place) {
    Items inputs = c.inputs;
    for (Item& input : inputs) {
      if (!input.sequence) continue;
      require(input.sequence->size() == c.sequence(0).size(), "its sequences differ in length");
      input = Item((*input.sequence)[place]);
    }
    const Items results =
        Scope(c.builder, c.scope, fmt::format("{}/{}/", c.node.name, place)).lower(body, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(tensor_in(c.builder, results[i]));
  }
  Items sequences;
  for (const Arrays& tensors : outputs) sequences.push_back(Item::sequence_of(tensors));
  return sequences;
}

}  // namespace

Operators sequence_operators() {
  constexpr OperatorKind kControl = OperatorKind::Control;
  return {
      {"ConcatFromSequence", 11, lower_concat_from_sequence, kControl},
      {"Identity", 1, lower_identity, kControl},
      {"Optional", 15, lower_optional, kControl},
      {"OptionalGetElement", 15, lower_optional_get_element, kControl},
      {"OptionalHasElement", 15, lower_optional_has_element, kControl},
      {"SequenceAt", 11, lower_sequence_at, kControl, {1}},
      {"SequenceConstruct", 11, lower_sequence_construct, kControl},
      {"SequenceEmpty", 11, lower_sequence_empty, kControl},
      {"SequenceErase", 11, lower_sequence_erase, kControl, {1}},
      {"SequenceInsert", 11, lower_sequence_insert, kControl, {2}},
      {"SequenceLength", 11, lower_sequence_length, kControl},
      {"SequenceMap", 17, lower_sequence_map, kControl},
      {"SplitToSequence", 11, lower_split_to_sequence, kControl, {1}},
  };
}

}  // namespace pumice::onnx
