#include "targets/nvdla/compiler/compiler.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "passes/rewriting.h"
#include "runtime/activation.h"
#include "targets/common/describe_layer.h"
#include "targets/nvdla/compiler/fuse.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/loadable/check.h"
#include "targets/nvdla/loadable/estimate.h"

namespace pumice::nvdla {
namespace {

/// "4 x CONV+SDP, PDP".
std::string engines_text(std::span<const Operation> operations) {
  std::vector<std::pair<std::string, int>> counts;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    std::string name(name_of(operations[i].engine()));
    if (operations[i].engine() == Engine::Conv) {
      name += "+SDP";
      ++i;
    }
    auto entry =
        std::find_if(counts.begin(), counts.end(), [&](const auto& known) { return known.first == name; });
    if (entry == counts.end()) entry = counts.emplace(entry, name, 0);
    ++entry->second;
  }
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts)
    parts.push_back(count == 1 ? name : fmt::format("{} x {}", count, name));
  return join(parts, ", ");
}

/// Fills in what the operations say of a layer.
void describe_work(Layer& layer, std::span<const Operation> operations, const Hardware& hardware,
                   double batch) {
  layer.device = Device::Dla;
  layer.kernel = engines_text(operations);
  std::int64_t cycles = 0;
  for (const Cycles& each : estimate_cycles(DlaTask{{operations.begin(), operations.end()}}, hardware))
    cycles += each.total;
  layer.time_ms = batch * milliseconds(cycles, hardware);
  double products = 0;
  for (const Operation& operation : operations)
    if (const auto* conv = std::get_if<Conv>(&operation.work))
      products += static_cast<double>(
          conv->dst.height * conv->dst.width * conv->kernel_height_csc * conv->kernel_width_csc *
          round_up(conv->src.channels, hardware.atomic_channels) *
          round_up(conv->dst.channels, hardware.group_kernels(conv->in_precision)));
  layer.padded_operations = std::max(layer.operations, 2 * batch * products);
}

class PieceCompiler {
 public:
  PieceCompiler(const Analysis& analysis, const Piece& piece)
      : analysis_(analysis),
        graph_(analysis.graph),
        piece_(piece),
        assembler_(analysis.hardware, false),
        lowering_(analysis, piece, assembler_) {}

  CompiledPiece compile() && {
    for (const NodeId id : piece_.nodes) {
      ensure(analysis_.facts(id).verdict.applied, "a piece holds a node that the NVDLA cannot run");
      const std::optional<View> result = lowering_.lower(id);
      if (!report(id)) free_nodes_.add(graph_.node(id));
      if (result) keep(graph_.node(id).output(), *result);
    }
    for (int output = 0; output < std::ssize(piece_.outputs); ++output) {
      lowering_.deliver(output);
      report_delivery(piece_.outputs[output]);
    }
    return finish();
  }

 private:
  std::span<const Operation> new_operations() {
    return std::span(assembler_.operations())
        .subspan(std::exchange(reported_, assembler_.operations().size()));
  }

  double batch_of(ValueId value) const {
    return static_cast<double>(graph_.type(value).shape[0].optimum(graph_.symbols));
  }

  /// False if the node took no operation.
  bool report(NodeId id) {
    const Node& node = graph_.node(id);
    const NodeFacts& facts = analysis_.facts(id);
    std::vector<Decision> notes = assembler_.take_notes();
    const std::span<const Operation> operations = new_operations();
    if (operations.empty()) return false;

    Layer layer = describe_layer(graph_, node);
    describe_work(layer, operations, analysis_.hardware, batch_of(node.output()));
    const bool is_int8 = facts.precision == Precision::Int8;
    layer.precision = is_int8 ? "int8" : "fp16";
    layer.bytes = 0;
    for (auto* tensors : {&layer.inputs, &layer.outputs}) {
      for (LayerTensor& tensor : *tensors) {
        tensor.type = is_int8 ? DataType::Int8 : DataType::Float16;
        layer.bytes += static_cast<double>(element_count(tensor.shape) * size_of(tensor.type));
      }
    }
    if (is_product(node))
      layer.bytes +=
          static_cast<double>(graph_.constant(node.inputs[1])->count() * element_bytes(facts.precision));

    if (facts.precision_note) notes.insert(notes.begin(), *facts.precision_note);
    if (const Decision* note = is_int8 ? analysis_.scales.note_on(node.output()) : nullptr)
      notes.push_back(*note);
    Origin unique;
    for (Decision& note : notes) unique.record(std::move(note));
    std::string& spreader = compiled_.executable.nan_spreader;
    if (spreader.empty() && assembler_.spreads_nans()) spreader = layer.name;
    layer.decisions.insert(layer.decisions.end(), unique.decisions.begin(), unique.decisions.end());
    compiled_.layers.push_back(std::move(layer));
    return true;
  }

  void report_delivery(ValueId output) {
    std::vector<Decision> notes = assembler_.take_notes();
    const std::span<const Operation> operations = new_operations();
    if (operations.empty()) return;
    const std::string name = activation_name(graph_.value(output).name, static_cast<int>(output));
    const NodeFacts& facts = analysis_.facts(graph_.producer(output).value());
    Layer layer{.name = name + " to its output",
                .operation = std::string(Pointwise::kName),
                .precision = facts.format.is_integer() ? "int8" : "fp16",
                .decisions = std::move(notes)};
    describe_work(layer, operations, analysis_.hardware, batch_of(output));
    layer.decisions.push_back(
        kMoveRule.declined(fmt::format("{} is copied, since it is a view or another tensor's twin, and each "
                                       "output of a loadable has a buffer of its own",
                                       value_text(graph_, output))));
    compiled_.layers.push_back(std::move(layer));
  }

  void keep(ValueId value, const View& view) {
    compiled_.executable.results.push_back(
        {.name = activation_name(graph_.value(value).name, static_cast<int>(value)),
         .surface = {.type = graph_.type(value),
                     .scale = view.format.scale,
                     .zero_point = view.format.zero_point,
                     .batch_like = lowering_.batch_source(value)},
         .after = std::ssize(assembler_.operations()),
         .is_half = !view.format.is_integer(),
         .memory = view.address.memory,
         .offset = view.address.offset,
         .line_stride = view.line_stride,
         .surface_stride = view.surface_stride});
  }

  CompiledPiece finish() {
    const Hardware& hardware = analysis_.hardware;
    const std::size_t operations = assembler_.operations().size();
    Assembly assembly = std::move(assembler_).finish();
    for (const Fault& fault : check_loadable(assembly.loadable, hardware))
      internal_error(fmt::format("a loadable for {} is faulty: {}", hardware.name, fault.text));
    const std::string file = write_loadable(assembly.loadable);

    Executable& executable = compiled_.executable;
    executable.hardware = hardware.name;
    executable.loadable = Bytes::copy_of(file.data(), file.size());
    executable.inputs = lowering_.input_surfaces();
    executable.outputs = lowering_.output_surfaces();
    for (LayerResult& result : executable.results) {
      result.offset += assembly.buffers[result.memory].offset;
      result.memory = assembly.buffers[result.memory].memory;
    }
    compiled_.arena_bytes = assembly.arena_bytes;
    compiled_.live_bytes = assembly.live_bytes;
    compiled_.constant_bytes = assembly.constant_bytes;
    Graph holder;
    free_nodes_.record(holder, kMoveRule, "that only views or relabels memory");
    compiled_.decisions = std::move(holder.decisions);
    compiled_.decisions.push_back(kOperatorRule.applied(
        fmt::format("one loadable for {}, of {} operations, with {} of constants and {} for activations",
                    hardware.name, operations, bytes_text(static_cast<double>(assembly.constant_bytes)),
                    bytes_text(static_cast<double>(assembly.arena_bytes)))));
    return std::move(compiled_);
  }

  const Analysis& analysis_;
  const Graph& graph_;
  const Piece& piece_;
  Assembler assembler_;
  Lowering lowering_;
  CompiledPiece compiled_;
  RemovedNodes free_nodes_;
  std::size_t reported_ = 0;
};

}  // namespace

struct Compiler::State : Analysis {
  using Analysis::Analysis;
};

Compiler::Compiler(Graph& graph, const Hardware& hardware, const BuildOptions& options,
                   const Offered& offered) {
  fuse_layers(graph, hardware, options, offered);
  state_ = std::make_shared<State>(graph, hardware, options, offered);
  // What kept a node from being fused here says nothing of the device that it goes to.
  for (const NodeId id : graph.order())
    if (!can_compile(id).applied)
      std::erase_if(graph.origin(id).decisions, [](const Decision& decision) {
        return decision.why.find(kNotFused) != std::string::npos;
      });
}

const Decision& Compiler::can_compile(NodeId node) const { return state_->facts(node).verdict; }

bool Compiler::only_relabels(NodeId node) const { return state_->facts(node).relabels; }

CompiledPiece Compiler::compile(const Piece& piece) const {
  try {
    return PieceCompiler(*state_, piece).compile();
  } catch (const Refusal& refusal) {
    unsupported(
        refusal.decision.rule,
        fmt::format("a subgraph cannot be compiled for {}: {}", state_->hardware.name, refusal.decision.why),
        refusal.decision.fix);
  }
}

Piece whole_graph(const Graph& graph) {
  Piece piece{graph.needed_nodes(), graph.inputs()};
  for (const Output& output : graph.outputs()) piece.outputs.push_back(output.value);
  return piece;
}

}  // namespace pumice::nvdla
