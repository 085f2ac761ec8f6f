#include "targets/cuda/plan/lowering.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "ir/as_loops.h"
#include "ir/storage.h"
#include "passes/rewriting.h"
#include "plan/describe_layer.h"
#include "plan/link_layers.h"
#include "plan/precision.h"
#include "targets/cuda/codegen/loops_kernel.h"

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

template <class... Primitives>
bool is_one_of(const Node& node) {
  return (... || (node.as<Primitives>() != nullptr));
}

std::string tensor_text(const Graph& graph, ValueId value) {
  return graph.value(value).name.empty() ? "a tensor" : in_quotes(graph.value(value).name);
}

/// Lists what a copy of `value` reads and writes.
void list_copy(Lowering& lowering, Layer& layer, ValueId value, const View& to, std::string name) {
  LayerTensor tensor = layer_tensor(lowering.graph(), value);
  if (lowering.graph().constant(value) == nullptr) layer.inputs = {tensor};
  layer.outputs = {{name, to.type.element, tensor.shape}};
  lowering.context().schedule.activations.emplace_back(std::move(name), to);
}

void list_copy(Lowering& lowering, Layer& layer, ValueId value, const View& to, const Node& reader) {
  list_copy(lowering, layer, value, to, copy_name(layer_tensor(lowering.graph(), value).name, reader.origin));
}

}  // namespace

Lowering::Lowering(const LoweringContext& context, const Graph& graph, std::vector<Step>& steps)
    : context_(context),
      graph_(graph),
      steps_(steps),
      views_(graph.value_count()),
      order_(graph.value_count()) {}

void Lowering::lower(std::span<const View> inputs, std::span<const View> outputs) {
  layouts_.emplace(graph_, outputs, storage());
  for (std::size_t i = 0; i < inputs.size(); ++i) define(graph_.inputs()[i], inputs[i]);
  order_.end_node();
  regions_ = find_regions(*this);
  for (const NodeId id : graph_.order()) {
    const Region* region = regions_.find(id);
    if (region == nullptr)
      lower_node(graph_.node(id));
    else if (region->anchor == id)
      region->lower(*this);
    order_.end_node();
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Output& output = graph_.outputs()[i];
    order_.end_node();
    const View& from = view(output.value);
    if (from.has_same_elements_as(outputs[i])) continue;
    const std::optional<NodeId> producer = graph_.producer(output.value);
    Layer layer = helper_layer(producer ? graph_.node(*producer) : Node{.origin = {{{output.name}}}},
                               "output", from, outputs[i]);
    list_copy(*this, layer, output.value, outputs[i], output.name + " (output)");
    layer.decisions.push_back(kFreeView.declined(
        fmt::format("output {} must lie row-major in a buffer of its own, and its elements lie elsewhere",
                    in_quotes(output.name))));
    add_copy(std::move(layer), from, outputs[i]);
  }
}

Precision Lowering::precision_of(const Node& node) const {
  return pumice::precision_of(node, context_.options);
}

const View& Lowering::view(ValueId value) {
  order_.reads(value);
  std::optional<View>& view = views_[static_cast<int>(value)];
  if (!view) {
    const Tensor* constant = graph_.constant(value);
    ensure(constant != nullptr, "a value is computed before it is read");
    view = storage().add_constant(*constant, graph_.type(value));
  }
  return *view;
}

const View* Lowering::find_view(ValueId value) const {
  const std::optional<View>& view = views_[static_cast<int>(value)];
  return view && !partly_written_.contains(value) ? &*view : nullptr;
}

const View& Lowering::write(ValueId value, const Layout& natural) {
  define(value, layouts_->destination(value, natural));
  return view(value);
}

void Lowering::define(ValueId value, View view) {
  order_.defines(value);
  views_[static_cast<int>(value)] = std::move(view);
}

View Lowering::converted(ValueId value, const Type& type, const Layout& layout, const Node& user,
                         std::string_view need) {
  View to = storage().allocate(graph_.value(value).name, type, layout);
  for (auto [copy, end] = copies_.equal_range(value); copy != end; ++copy) {
    const auto& [made, job] = copy->second;
    if (made.type != type || made.strides != to.strides) continue;
    order_.reads_result_of(job);
    return made;
  }
  const View& from = view(value);
  Layer layer = helper_layer(user, "input", from, to);
  list_copy(*this, layer, value, to, user);
  layer.decisions.push_back(kRelayout.applied(
      fmt::format("{} needs {} {}", in_quotes(user.origin.name()), tensor_text(graph_, value), need)));
  const int job = next_job();
  add_copy(std::move(layer), from, to);
  if (next_job() > job) copies_.emplace(value, std::pair(to, job));
  return to;
}

View Lowering::dense(ValueId value, const Node& user) {
  const View& as_it_lies = view(value);
  const std::optional<View> flat = reshaped(as_it_lies, {as_it_lies.type.count()});
  if (flat && (flat->strides[0] == Dim(1) || flat->type.shape[0] == Dim(1))) return as_it_lies;
  return converted(value, as_it_lies.type, Layout::row_major(as_it_lies.rank()), user, "row-major");
}

Layer Lowering::layer_of(const Node& node) const {
  Layer layer = describe_layer(graph_, node);
  layer.device = Device::Cuda;
  regions_.append_declined(node, layer.decisions);
  return layer;
}

void Lowering::absorb(Layer& layer, const Node& node, std::optional<ValueId> passed) const {
  const Layer other = layer_of(node);
  auto append = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
  layer.name += "+" + other.name;
  append(layer.nodes, other.nodes);
  append(layer.decisions, other.decisions);
  layer.operations += other.operations;
  layer.bytes += other.bytes;
  if (passed) layer.bytes -= 2 * static_cast<double>(storage().optimum(graph_.type(*passed).bytes()));

  // What one of the two writes and the other reads is no input of the whole.
  append(layer.inputs, other.inputs);
  append(layer.outputs, other.outputs);
  std::erase_if(layer.inputs, [&](const auto& input) {
    return std::any_of(layer.outputs.begin(), layer.outputs.end(),
                       [&](const auto& output) { return output.name == input.name; });
  });
}

Layer Lowering::helper_layer(const Node& user, std::string_view role, const View& from,
                             const View& to) const {
  const DataType stored = to.type.element;
  Layer layer{.name = fmt::format("{} ({})", user.origin.name(), role),
              .operation = "Copy",
              .device = Device::Cuda,
              .precision = stored == DataType::Float32   ? "fp32"
                           : stored == DataType::Float16 ? "fp16"
                                                         : std::string(name_of(stored)),
              .bytes = static_cast<double>(storage().optimum(from.type.bytes() + to.type.bytes()))};
  for (const Source& source : user.origin.sources) layer.nodes.push_back(source.name);
  return layer;
}

void Lowering::add_job(Layer layer, std::vector<Candidate> candidates) {
  ensure(!candidates.empty(), "every layer has a kernel");
  const int job = next_job();
  add_step({.launch = {.layer = job}});
  context_.schedule.jobs.push_back({std::move(layer), std::move(candidates), order_.add_job(job)});
}

void Lowering::add_kernel(Layer layer, std::string label, KernelCall call, double efficiency) {
  constexpr double kLatencyCycles = 2000;
  const double cycles = layer.operations / 2 / efficiency / target().fp32_rate / target().multiprocessors;
  const double time = target().launch_us + target().microseconds(kLatencyCycles) +
                      std::max(target().microseconds(cycles), target().memory_us(layer.bytes));
  add_job(std::move(layer),
          {{.label = std::move(label), .estimated_us = time, .write = [call = std::move(call)](Storage&) {
              return call;
            }}});
}

void Lowering::add_copy(Layer layer, const View& from, const View& to) {
  if (to.type.count() != Dim(0)) add_job(std::move(layer), {copy_kernel(from, to, storage(), target())});
}

void Lowering::lower_node(const Node& node) {
  const bool is_empty = std::all_of(node.outputs.begin(), node.outputs.end(),
                                    [&](ValueId v) { return graph_.type(v).count() == Dim(0); });
  if (is_empty) {
    for (const ValueId output : node.outputs) write(output, Layout::row_major(graph_.type(output).rank()));
  } else if (const auto* reshape = node.as<Reshape>()) {
    lower_view(node, reshaped(view(node.inputs[0]), reshape->shape));
  } else if (const auto* transpose = node.as<Transpose>()) {
    lower_view(node, transposed(view(node.inputs[0]), transpose->order));
  } else if (const auto* slice = node.as<Slice>()) {
    lower_view(node, sliced(view(node.inputs[0]), *slice));
  } else if (const auto* concat = node.as<Concat>()) {
    lower_concat(node, *concat);
  } else if (is_one_of<Conv, MatMul>(node)) {
    lower_product(*this, node);
  } else if (is_one_of<Softmax, LayerNorm>(node)) {
    lower_rows(*this, node);
  } else if (is_one_of<Pool>(node)) {
    lower_pool(*this, node);
  } else if (is_one_of<Attention>(node)) {
    lower_attention(*this, node);
  } else if (is_one_of<Scatter, TopK, Cumulative, NonZero, NonMaxSuppression>(node)) {
    lower_selection(*this, node);
  } else if (is_one_of<If, Loop>(node)) {
    lower_control_flow(*this, node);
  } else if (is_one_of<Custom>(node)) {
    lower_custom(*this, node);
  } else if (!is_conversion(graph_, node) || !convert_for_concat_too(node)) {
    lower_as_loops(node);
  }
}

void Lowering::record_free(const Node& node) {
  std::vector<Decision>& decisions = context_.schedule.decisions;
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
      order_.reads_result_of(written->second);
      continue;
    }
    if (from.has_same_elements_as(to) || to.type.count() == Dim(0)) continue;
    Layer layer =
        helper_layer(node, graph_.value(input).name.empty() ? "piece" : graph_.value(input).name, from, to);
    list_copy(*this, layer, input, to, node);
    if (!copies) layer.decisions = node.origin.decisions;
    layer.decisions.push_back(kFreeView.declined(
        fmt::format("{} {}", tensor_text(graph_, input),
                    same_storage(from.type, to.type) ? "had to lie elsewhere too"
                                                     : "is stored in another type or scale than the whole")));
    add_copy(std::move(layer), from, to);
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
    if (concat == nullptr || regions_.is_claimed(id) || views_[static_cast<int>(user.output())]) continue;
    const Type& whole = graph_.type(user.output());
    const auto port = std::find(user.inputs.begin(), user.inputs.end(), value) - user.inputs.begin();
    if (same_storage(from.type, whole) || written_pieces_.contains({&user, port}) ||
        std::any_of(whole.shape.begin(), whole.shape.end(), is_late))
      continue;
    Dim start = 0;
    for (const ValueId earlier : std::span(user.inputs).first(port))
      start = start + graph_.type(earlier).shape[concat->axis];
    const Layout natural = natural_layout(conversion);
    const View piece = piece_of(layouts_->destination(user.output(), natural), concat->axis, start,
                                from.type.shape[concat->axis]);
    const View& to = write(conversion.output(), natural);
    // The threads follow one order, which would scatter the other's writes.
    if (layout_of(piece, storage().symbols).order.back() != layout_of(to, storage().symbols).order.back())
      continue;

    Layer layer = layer_of(conversion);
    layer.bytes += static_cast<double>(storage().optimum(piece.type.bytes()));
    layer.decisions.push_back(kTwinCopy.applied(
        fmt::format("it also writes {} into {}", tensor_text(graph_, value), in_quotes(user.origin.name()))));
    written_pieces_[{&user, port}] = next_job();
    add_job(std::move(layer), {twin_copy_kernel(from, to, piece, storage(), target())});
    return true;
  }
  return false;
}

/// That of the largest input with as many axes, so that reads and writes both run in order.
Layout Lowering::natural_layout(const Node& node) {
  const int rank = graph_.type(node.output()).rank();
  const View* largest = nullptr;
  for (const ValueId input : node.inputs) {
    if (graph_.type(input).rank() != rank || graph_.constant(input) != nullptr) continue;
    if (largest == nullptr ||
        storage().optimum(graph_.type(input).count()) > storage().optimum(largest->type.count()))
      largest = &view(input);
  }
  if (largest == nullptr) return Layout::row_major(rank);
  Layout layout = layout_of(*largest, storage().symbols);
  // Padding pays only where the run is not much shorter than a vector.
  if (layout.aligned && storage().optimum(graph_.type(node.output()).shape[layout.order.back()]) == 1)
    return Layout::row_major(rank);
  return layout;
}

void Lowering::lower_as_loops(const Node& node, const std::optional<Decision>& reason) {
  std::vector<View> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(view(input));
  const View output = write(node.output(), natural_layout(node));
  Layer layer = layer_of(node);
  if (reason) layer.decisions.push_back(*reason);
  if (const auto* pointwise = node.as<Pointwise>())
    return add_job(std::move(layer),
                   {pointwise_kernel(pointwise->expr, inputs, output, storage(), target())});
  std::optional<Loops> loops = as_loops(graph_, node);
  if (!loops) internal_error(fmt::format("{} has no kernel for the GPU", name_of(node.op)));
  add_job(std::move(layer), {loops_kernel(std::move(*loops), inputs, output, storage(), target())});
}

}  // namespace pumice::cuda
