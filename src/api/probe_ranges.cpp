#include "api/probe_ranges.h"

#include <algorithm>

#include "base/errors.h"
#include "base/reversed.h"
#include "io/seeded_input.h"
#include "passes/one_sample.h"
#include "passes/precision/precision.h"
#include "passes/precision/tensor_ranges.h"
#include "passes/rewriting.h"
#include "runtime/program.h"
#include "targets/common/compile_segment.h"

namespace pumice {
namespace {

const Rule kFp16Probe("fp16-probe",
                      "An FP16 build first runs one seeded sample on the CPU in FP32, to find the tensors "
                      "that are too large or "
                      "too small for FP16. It does about a second's work at most.");

// Work is counted in the arithmetic operations of a product that take as long.
constexpr double kMostProbeWork = 1e11, kWorkNotWorthCutting = 2e9;
constexpr double kWorkPerNode = 2e7, kWorkPerElement = 200, kWorkPerWeight = 300;
/// Seeded inputs might never end a Loop.
constexpr std::int64_t kMostProbeTrips = 8;

double optimum_count(const Graph& graph, ValueId value) {
  return optimum_bytes(graph, value) / size_of(graph.type(value).element);
}

/// How many terms it sums for each result.
double terms_per_result(const Graph& graph, const Node& node) {
  const auto optimum = [&](const Dim& size) { return static_cast<double>(size.optimum(graph.symbols)); };
  if (const auto* loops = node.as<Loops>()) return kWorkPerElement / 2 * optimum(product(loops->reduced));
  if (node.as<MatMul>()) return optimum(graph.type(node.inputs[0]).shape.back());
  if (node.as<Attention>()) return 2 * optimum(graph.type(node.inputs[1]).shape.end()[-2]);
  if (!is_product(node)) return 0;
  return optimum(product(std::span(graph.type(node.inputs[1]).shape).subspan(1)));
}

double probe_work(const Graph& graph, double runs);

/// Preparing a node is paid for once, however often it runs.
double probe_work(const Graph& graph, const Node& node, double runs) {
  if (const auto* choice = node.as<If>())
    return probe_work(*choice->then_branch.graph, runs) + probe_work(*choice->else_branch.graph, runs);
  if (const auto* loop = node.as<Loop>()) {
    const std::int64_t trips = loop->trips.is_static() ? loop->trips.value() : kMostProbeTrips;
    return probe_work(*loop->body.graph, runs * static_cast<double>(trips));
  }
  const bool has_weights = is_product(node) && graph.constant(node.inputs[1]) != nullptr;
  return kWorkPerNode + (has_weights ? kWorkPerWeight * optimum_count(graph, node.inputs[1]) : 0) +
         runs * optimum_count(graph, node.output()) * (kWorkPerElement + 2 * terms_per_result(graph, node));
}

double probe_work(const Graph& graph, double runs) {
  double work = 0;
  for (const NodeId id : graph.order()) work += probe_work(graph, graph.node(id), runs);
  return work;
}

/// An open batch is as small as it may be, and any other open size is at its optimum.
void choose_small_batch(Graph& graph) {
  for (const ValueId input : graph.inputs()) {
    const Shape& shape = graph.type(input).shape;
    if (const std::optional<int> batch = shape.size() > 1 ? shape[0].as_symbol() : std::nullopt) {
      Symbol& symbol = graph.symbols[*batch];
      symbol.opt = std::min(symbol.opt, std::max<std::int64_t>(symbol.min, 1));
    }
  }
}

/// Keeps the first nodes, as far as the work allows.
void drop_costly_end(Graph& graph) {
  std::vector<NodeId> dropped;
  double work = 0;
  for (const NodeId id : graph.order()) {
    work += probe_work(graph, graph.node(id), 1);
    if (work > kMostProbeWork) dropped.push_back(id);
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i)
    graph.set_output(i, graph.add_constant(Tensor(DataType::Float32, {1})));
  for (const NodeId id : reversed(dropped)) graph.remove(id);
}

std::vector<Tensor> seeded_inputs_of(const Graph& graph, const BuildOptions& options) {
  std::vector<Tensor> inputs;
  for (const ValueId id : graph.inputs()) {
    const Value& input = graph.value(id);
    Ints shape;
    for (const Dim& size : input.type.shape) shape.push_back(size.optimum(graph.symbols));
    const auto fixed = options.values.find(input.name);
    const bool is_fixed = fixed != options.values.end() && fixed->second.shape() == shape;
    inputs.push_back(is_fixed ? fixed->second.cast(input.type.element)
                              : io::seeded_input(input.type.element, shape, inputs.size()));
  }
  return inputs;
}

Decision probe(Graph& graph, const BuildOptions& options) {
  const std::string fix = "give samples with --data; without them, a run still notices an overflow";
  Graph sample = graph;
  choose_small_batch(sample);
  if (probe_work(sample, 1) > kWorkNotWorthCutting) sample = for_one_sample(sample);
  drop_costly_end(sample);
  const std::size_t probed = sample.order().size(), all = graph.order().size();
  if (probed == 0) return kFp16Probe.declined("no range was probed, as that would take too long", fix);
  try {
    graph.seeded_ranges =
        ranges_of_run(sample, seeded_inputs_of(sample, options), options.threads, kMostProbeTrips);
  } catch (const Error& error) {
    return kFp16Probe.declined("no range was probed, as seeded inputs gave an error: " + error.cause(), fix);
  }
  if (probed >= all) return kFp16Probe.applied("the tensors' ranges were probed on seeded inputs");
  return kFp16Probe.applied(
      fmt::format("ranges were probed on seeded inputs for the first {} of {} steps", probed, all));
}

/// Fixes the symbols that the inputs set, so that no memory is planned for larger shapes.
Ints fix_symbols(Graph& graph, std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = graph.type(graph.inputs()[i]).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const std::optional<int> index = shape[axis].as_symbol()) {
        Symbol& symbol = graph.symbols[*index];
        symbol.min = symbol.opt = symbol.max = inputs[i].shape()[axis];
      }
    }
  }
  Ints values;
  for (const Symbol& symbol : graph.symbols) values.push_back(symbol.max);
  return values;
}

}  // namespace

TensorNumbers ranges_of_run(const Graph& graph, std::span<const Tensor> inputs, int threads,
                            std::optional<std::int64_t> most_trips) {
  TappedGraph tapped = with_all_ranges(graph, most_trips);
  const Ints symbols = fix_symbols(tapped.graph, inputs);
  const std::unique_ptr<Program> program =
      cpu::load(cpu::compile(std::move(tapped.graph), {.device = Device::Cpu, .threads = threads}), {});
  const std::unique_ptr<Execution> execution = program->create_execution();
  execution->set_inputs(inputs, symbols);
  execution->run();
  const std::vector<float> largest = to_floats(execution->outputs().front());
  TensorNumbers ranges;
  for (std::size_t i = 0; i < largest.size(); ++i)
    for (const std::string& key : tapped.keys[i]) ranges[key] = std::max(ranges[key], largest[i]);
  return ranges;
}

void probe_ranges(Graph& graph, const BuildOptions& options) {
  if (!may_use_halves(options) || graph.order().empty()) return;
  Decision decision = probe(graph, options);
  graph.decisions.push_back(std::move(decision));
}

}  // namespace pumice
