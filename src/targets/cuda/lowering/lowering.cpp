#include "targets/cuda/lowering/lowering.h"

#include <algorithm>
#include <utility>

#include "base/element_types.h"
#include "base/errors.h"
#include "base/text.h"
#include "ir/as_loops.h"
#include "passes/precision/precision.h"
#include "passes/rewriting.h"
#include "runtime/activation.h"
#include "targets/common/describe_layer.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/problem/epilogue.h"

namespace pumice::cuda {

Lowering::Lowering(Draft& draft, int graph, const Target& target, const BuildOptions& options)
    : draft_(draft),
      graph_index_(graph),
      graph_(*draft.graphs[graph].graph),
      target_(target),
      options_(options),
      order_(graph_.order()),
      items_(graph_.node_count()),
      layouts_(graph_, draft.graphs[graph].outputs, draft.storage),
      views_(graph_.value_count()) {
  auto item = static_cast<int>(draft.alone.size());
  for (const NodeId id : order_) items_[static_cast<int>(id)] = item++;
  const std::vector<View>& inputs = draft.graphs[graph].inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) define(graph_.inputs()[i], inputs[i]);
}

bool Lowering::is_proposed(NodeId node) const {
  return std::ranges::binary_search(proposal_.items, item_of(node));
}

void Lowering::start_proposal(std::vector<NodeId> nodes) {
  std::ranges::sort(nodes, {}, [&](NodeId id) { return item_of(id); });
  proposal_ = {.graph = graph_index_, .nodes = std::move(nodes)};
  partly_written_ = converted_inside_ = std::nullopt;
  for (const NodeId id : proposal_.nodes) proposal_.items.push_back(item_of(id));
  for (const NodeId id : proposal_.nodes) {
    const Node& node = graph_.node(id);
    if (const Expr* expr = result_expr(node)) proposal_.is_smooth &= is_smooth(*expr);
    for (const ValueId input : node.inputs)
      if (const auto producer = graph_.producer(input); producer && !is_proposed(*producer))
        proposal_.needs.insert(item_of(*producer));
  }
}

void Lowering::list_result(ValueId value) {
  const std::optional<View>& view = views_[static_cast<int>(value)];
  if (view && view->place.space == Place::Space::Buffer && value != partly_written_)
    proposal_.results.emplace_back(activation_name(graph_.value(value).name, static_cast<int>(value)), *view);
}

void Lowering::propose_each_alone(const std::function<void(NodeId)>& lower) {
  const auto finish = [&] {
    proposal_.anchor = static_cast<int>(draft_.alone.size());
    proposal_.items = {proposal_.anchor};
    draft_.alone.push_back(&draft_.proposals.emplace_back(std::move(proposal_)));
  };
  for (const NodeId id : order_) {
    start_proposal({id});
    lower(id);
    for (const ValueId output : graph_.node(id).outputs) list_result(output);
    finish();
  }
  start_proposal({});
  copy_outputs();
  finish();
}

void Lowering::propose(const Rule& rule, NodeId subject, const std::vector<NodeId>& nodes,
                       const std::function<Obstacle()>& lower) {
  start_proposal(nodes);
  proposal_.rule = &rule;
  proposal_.subject = item_of(subject);
  Obstacle obstacle = lower();
  if (!obstacle) obstacle = place_fusion();
  if (!obstacle) obstacle = weigh_sparsity();
  if (obstacle) return note(subject, rule.declined(std::move(*obstacle)));
  for (const int item : proposal_.items) {
    const Proposal& alone = *draft_.alone[item];
    const std::vector<Step>& plain = alone.plain.empty() ? alone.steps : alone.plain;
    proposal_.plain.insert(proposal_.plain.end(), plain.begin(), plain.end());
  }
  draft_.proposals.push_back(std::move(proposal_));
}

// A fusion runs in the place of the first node whose result is needed outside it.
Obstacle Lowering::place_fusion() {
  if (converted_inside_)
    return fmt::format("{} would have to be copied in the middle of the kernel",
                       value_text(graph_, *converted_inside_));
  std::optional<NodeId> anchor;
  for (const NodeId id : proposal_.nodes) {
    const ValueId value = graph_.node(id).output();
    const auto is_inside = [&](NodeId user) { return is_proposed(user); };
    if (!graph_.is_output(value) && std::ranges::all_of(graph_.users(value), is_inside)) continue;
    list_result(value);
    if (!anchor) anchor = id;
  }
  proposal_.anchor = item_of(anchor.value_or(proposal_.nodes.back()));
  if (!proposal_.needs.empty() && *proposal_.needs.rbegin() > proposal_.anchor)
    return "one of its results is needed before all its inputs are ready";
  return std::nullopt;
}

// Families need not know of 2:4 weights, which a dense kernel takes like any others.
Obstacle Lowering::weigh_sparsity() {
  const auto has_sparse = [](const Job& job) {
    return std::ranges::any_of(job.candidates, &Candidate::sparse);
  };
  Job& fused = draft_.main_job(proposal_);
  for (const int item : proposal_.items) {
    if (draft_.alone[item]->plain.empty()) continue;
    const Job& alone = draft_.main_job(*draft_.alone[item]);
    if (!alone.layer.sparsity) continue;
    LayerSparsity& sparsity = fused.layer.sparsity ? *fused.layer.sparsity : fused.layer.sparsity.emplace();
    sparsity.pattern |= alone.layer.sparsity->pattern;
    sparsity.permitted |= alone.layer.sparsity->permitted;
    if (!has_sparse(alone) || has_sparse(fused)) continue;
    if (options_.sparsity == Sparsity::Always)
      return fmt::format("the kernel is dense, and --sparsity always asks that {} run sparse",
                         in_quotes(alone.layer.name));
    proposal_.forgoes_sparsity = true;
  }
  return std::nullopt;
}

bool Lowering::has_jobs(const Node& node) const {
  return !draft_.alone[item_of(graph_.producer(node.output()).value())]->steps.empty();
}

Precision Lowering::precision_of(const Node& node) const { return pumice::precision_of(node, options_); }

bool Lowering::multiplies_in_tf32(const Node& node) const {
  return (precision_of(node) == Precision::Tf32 || graph_.value(node.output()).allows_tf32) &&
         target_.find(Issuer::Warp, Arithmetic::Tf32) != nullptr;
}

const View& Lowering::view(ValueId value) {
  std::optional<View>& view = views_[static_cast<int>(value)];
  if (!view) {
    const Tensor* constant = graph_.constant(value);
    ensure(constant != nullptr, "a value is computed before it is read");
    view = storage().add_constant(*constant, graph_.type(value));
  }
  return *view;
}

const View& Lowering::write(ValueId value, const Layout& natural) {
  if (!views_[static_cast<int>(value)]) define(value, layouts_.destination(value, natural));
  return view(value);
}

const Layer& Lowering::layer_of(const Node& node) const {
  // Describing a layer reads all its weights, and many proposals hold each node.
  const auto [entry, is_new] = layers_.try_emplace(&node);
  if (is_new) entry->second = describe_layer(graph_, node);
  entry->second.device = Device::Cuda;
  return entry->second;
}

void Lowering::absorb(Layer& layer, const Node& node, std::optional<ValueId> passed) const {
  const Layer& other = layer_of(node);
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

void Lowering::absorb_views(Layer& layer, NodeId own, std::vector<NodeId> nodes) const {
  std::ranges::sort(nodes, {}, [&](NodeId id) { return item_of(id); });
  const double bytes = layer.bytes;
  for (const NodeId id : nodes)
    if (id != own) absorb(layer, graph_.node(id), std::nullopt);
  layer.bytes = bytes;
  layer.outputs = layer_of(graph_.node(nodes.back())).outputs;
}

Layer Lowering::helper_layer(const Node& user, std::string_view role, const View& from,
                             const View& to) const {
  Layer layer{.name = fmt::format("{} ({})", user.origin.name(), role),
              .operation = "Copy",
              .device = Device::Cuda,
              .precision = std::string(element_type(to.type.element).precision),
              .bytes = static_cast<double>(storage().optimum(from.type.bytes() + to.type.bytes()))};
  for (const Source& source : user.origin.sources) layer.nodes.push_back(source.name);
  return layer;
}

void Lowering::add_job(Layer layer, std::vector<Candidate> candidates) {
  ensure(!candidates.empty(), "every layer has a kernel");
  add_step({.launch = {.layer = static_cast<int>(draft_.jobs.size())}});
  draft_.jobs.push_back({std::move(layer), std::move(candidates)});
}

void Lowering::add_kernel(Layer layer, std::string label, KernelCall call, double efficiency) {
  constexpr double kLatencyCycles = 2000;
  const double cycles = layer.operations / 2 / efficiency / target_.fp32_rate / target_.multiprocessors;
  const double time =
      target_.time_us({.cycles = cycles, .bytes = layer.bytes, .serial_cycles = kLatencyCycles});
  add_job(std::move(layer),
          {{.label = std::move(label), .estimated_us = time, .write = [call = std::move(call)](Storage&) {
              return call;
            }}});
}

void Lowering::add_copy(Layer layer, const View& from, const View& to) {
  if (to.type.count() != Dim(0)) add_job(std::move(layer), {copy_kernel(from, to, storage(), target())});
}

void Lowering::add_graph(const Graph& graph, std::vector<View> inputs, std::vector<View> outputs) {
  add_step(step_for_graph(static_cast<int>(draft_.graphs.size())));
  draft_.graphs.push_back({&graph, std::move(inputs), std::move(outputs)});
}

std::vector<Step> Lowering::steps_of(const std::function<void()>& lower) {
  std::vector<Step> earlier = std::exchange(proposal_.steps, {});
  lower();
  return std::exchange(proposal_.steps, std::move(earlier));
}

void Lowering::set_plain(const std::function<void()>& lower) {
  proposal_.plain.assign(proposal_.steps.begin(), proposal_.steps.end() - 1);
  std::ranges::move(steps_of(lower), std::back_inserter(proposal_.plain));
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
