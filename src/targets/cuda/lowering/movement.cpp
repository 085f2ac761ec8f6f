// The part of Lowering that only moves elements: views, where they can stay in place, and otherwise copies.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "passes/rewriting.h"
#include "targets/common/describe_layer.h"
#include "targets/common/link_layers.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kFreeView(
    "gpu-view",
    "On a GPU a Reshape, Transpose, Slice or Concat costs nothing where the elements can stay where they "
    "are, or be written where they belong. Otherwise it is a copy.");
const Rule kRelayout(
    "gpu-layout",
    "Tensor cores read channels last, in rows that start on 16-byte borders, and in the type that they "
    "multiply. A tensor that lies otherwise, such as a model's input, is converted once.");

const Rule kTwinCopy("gpu-twin-copy",
                     "Where a Concat and another layer need a tensor in different types or scales, one "
                     "kernel reads it and writes both.");

std::string tensor_text(const Graph& graph, ValueId value) {
  return graph.value(value).name.empty() ? "a tensor" : in_quotes(graph.value(value).name);
}

}  // namespace

bool Lowering::lower_movement(const Node& node) {
  if (const auto* reshape = node.as<Reshape>())
    lower_view(node, reshaped(view(node.inputs[0]), reshape->shape));
  else if (const auto* transpose = node.as<Transpose>())
    lower_view(node, transposed(view(node.inputs[0]), transpose->order));
  else if (const auto* slice = node.as<Slice>())
    lower_view(node, sliced(view(node.inputs[0]), *slice));
  else if (const auto* concat = node.as<Concat>())
    lower_concat(node, *concat);
  else
    return is_conversion(graph_, node) && convert_for_concat_too(node);
  return true;
}

void Lowering::add_named_copy(Layer layer, ValueId value, const View& to, std::string name) {
  const LayerTensor tensor = layer_tensor(graph_, value);
  if (graph_.constant(value) == nullptr) layer.inputs = {tensor};
  layer.outputs = {{name, to.type.element, tensor.shape}};
  add_job(std::move(layer), {copy_kernel(view(value), to, storage(), target_)});
  draft_.jobs.back().copies.emplace_back(std::move(name), to);
}

View Lowering::derived(ValueId value, const Type& type, const Layout& layout,
                       const std::function<void(const View&)>& add) {
  if (const auto producer = graph_.producer(value); producer && is_proposed(*producer))
    converted_inside_ = value;
  View to = storage().allocate(graph_.value(value).name, type, layout);
  if (type.count() == Dim(0)) return to;
  for (auto [copy, end] = copies_.equal_range(value); copy != end; ++copy) {
    const auto& [made, step] = copy->second;
    if (made.type != type || made.strides != to.strides) continue;
    add_step(step);
    return made;
  }
  add(to);
  copies_.emplace(value, std::pair(to, proposal_.steps.back()));
  return to;
}

View Lowering::converted(ValueId value, const Type& type, const Layout& layout, const Node& user,
                         std::string_view need) {
  return derived(value, type, layout, [&](const View& to) {
    Layer layer = helper_layer(user, "input", view(value), to);
    layer.decisions.push_back(kRelayout.applied(
        fmt::format("{} needs {} {}", in_quotes(user.origin.name()), tensor_text(graph_, value), need)));
    add_named_copy(std::move(layer), value, to, copy_name(layer_tensor(graph_, value).name, user.origin));
  });
}

View Lowering::dense(ValueId value, const Node& user) {
  const View& as_it_lies = view(value);
  const std::optional<View> flat = reshaped(as_it_lies, {as_it_lies.type.count()});
  if (flat && (flat->strides[0] == Dim(1) || flat->type.shape[0] == Dim(1))) return as_it_lies;
  return converted(value, as_it_lies.type, Layout::row_major(as_it_lies.rank()), user, "row-major");
}

void Lowering::copy_outputs() {
  for (std::size_t i = 0; i < graph_.outputs().size(); ++i) {
    const Output& output = graph_.outputs()[i];
    const View &from = view(output.value), &to = draft_.graphs[graph_index_].outputs[i];
    if (from.has_same_elements_as(to) || to.type.count() == Dim(0)) continue;
    const std::optional<NodeId> producer = graph_.producer(output.value);
    if (producer) proposal_.needs.insert(item_of(*producer));
    Layer layer = helper_layer(producer ? graph_.node(*producer) : Node{.origin = {{{output.name}}}},
                               "output", from, to);
    layer.decisions.push_back(kFreeView.declined(
        fmt::format("output {} must lie row-major in a buffer of its own, and its elements lie elsewhere",
                    in_quotes(output.name))));
    add_named_copy(std::move(layer), output.value, to, output.name + " (output)");
  }
}

void Lowering::record_free(const Node& node) {
  std::vector<Decision>& decisions = proposal_.decisions;
  decisions.push_back(
      kFreeView.applied(fmt::format("{} {} moves no data", name_of(node.op), in_quotes(node.origin.name()))));
  decisions.insert(decisions.end(), node.origin.decisions.begin(), node.origin.decisions.end());
}

void Lowering::lower_view(const Node& node, const std::optional<View>& moved) {
  const Type& type = graph_.type(node.output());
  if (moved && same_storage(moved->type, type)) {
    define(node.output(), *moved);
    return record_free(node);
  }
  Layer layer = layer_of(node);
  layer.decisions.push_back(kFreeView.declined(
      moved ? "it changes how its elements are stored"
            : fmt::format("{} lies in another order than the one in which the Reshape counts",
                          tensor_text(graph_, node.inputs[0]))));
  if (moved)
    return add_copy(std::move(layer), *moved, write(node.output(), layout_of(*moved, storage().symbols)));
  // A copy needs no index arithmetic if the result can be seen in the input's shape.
  const View from = view(node.inputs[0]);
  if (const auto to = reshaped(write(node.output(), Layout::row_major(type.rank())), from.type.shape))
    return add_copy(std::move(layer), from, *to);
  lower_as_loops(node, layer.decisions.back());
}

void Lowering::lower_concat(const Node& node, const Concat& concat) {
  const View whole = write(node.output(), natural_layout(node));
  Dim start = 0;
  bool copies = false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const View& from = view(input);
    const View to = piece_of(whole, concat.axis, start, from.type.shape[concat.axis]);
    start = start + from.type.shape[concat.axis];
    if (const auto written = written_pieces_.find({&node, i}); written != written_pieces_.end()) {
      add_step(written->second);
      continue;
    }
    if (from.has_same_elements_as(to) || to.type.count() == Dim(0)) continue;
    Layer layer =
        helper_layer(node, graph_.value(input).name.empty() ? "piece" : graph_.value(input).name, from, to);
    if (!copies) layer.decisions = node.origin.decisions;
    layer.decisions.push_back(kFreeView.declined(
        fmt::format("{} {}", tensor_text(graph_, input),
                    same_storage(from.type, to.type) ? "had to lie elsewhere too"
                                                     : "is stored in another type or scale than the whole")));
    add_named_copy(std::move(layer), input, to, copy_name(layer_tensor(graph_, input).name, node.origin));
    copies = true;
  }
  if (!copies) record_free(node);
}

bool Lowering::convert_for_concat_too(const Node& conversion) {
  const ValueId value = conversion.inputs[0];
  const View from = view(value);
  auto is_late = [&](const Dim& dim) { return storage().depends_on_data(dim); };
  for (const NodeId id : graph_.users(value)) {
    const Node& user = graph_.node(id);
    const auto* concat = user.as<Concat>();
    if (concat == nullptr || views_[static_cast<int>(user.output())]) continue;
    const Type& whole = graph_.type(user.output());
    const auto port = std::find(user.inputs.begin(), user.inputs.end(), value) - user.inputs.begin();
    if (same_storage(from.type, whole) || written_pieces_.contains({&user, port}) ||
        std::any_of(whole.shape.begin(), whole.shape.end(), is_late))
      continue;
    Dim start = 0;
    for (const ValueId earlier : std::span(user.inputs).first(port))
      start = start + graph_.type(earlier).shape[concat->axis];
    const Layout natural = natural_layout(conversion);
    const View piece = piece_of(layouts_.destination(user.output(), natural), concat->axis, start,
                                from.type.shape[concat->axis]);
    const View& to = write(conversion.output(), natural);
    // The threads follow one order, which would scatter the other's writes.
    if (layout_of(piece, storage().symbols).order.back() != layout_of(to, storage().symbols).order.back())
      continue;

    Layer layer = layer_of(conversion);
    layer.bytes += static_cast<double>(storage().optimum(piece.type.bytes()));
    layer.decisions.push_back(kTwinCopy.applied(
        fmt::format("it also writes {} into {}", tensor_text(graph_, value), in_quotes(user.origin.name()))));
    add_job(std::move(layer), {twin_copy_kernel(from, to, piece, storage(), target())});
    written_pieces_[{&user, port}] = proposal_.steps.back();
    return true;
  }
  return false;
}

}  // namespace pumice::cuda
