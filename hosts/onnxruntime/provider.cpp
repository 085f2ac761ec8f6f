#include "onnxruntime/provider.h"

#include <fmt/format.h>

#include <utility>

#include "onnxruntime/engines.h"
#include "onnxruntime/gpu_memory.h"
#include "onnxruntime/partition.h"
#include "onnxruntime/write_model.h"

namespace pumice::ort {

/// What ONNX Runtime calls in place of the nodes of one part.
class Part : public OrtNodeComputeInfo {
 public:
  Part(Model model, Engines::Reopen reopen, const Ort::ConstNode& fused, void* stream, const Log& log)
      : OrtNodeComputeInfo{ORT_API_VERSION},
        engines(std::move(model), std::move(reopen), names_of(fused.GetInputs()),
                names_of(fused.GetOutputs()), log),
        stream_(stream) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
      return status_of([&] { static_cast<Part*>(self)->compute(Ort::KernelContext(call)); });
    };
  }

  Engines engines;

 private:
  void compute(const Ort::KernelContext& call) {
    std::vector<hosts::Scattered> inputs;
    for (std::size_t i = 0; i < call.GetInputCount(); ++i) inputs.push_back(tensor_in(call.GetInput(i)));
    const auto destination = [&](std::size_t index, const hosts::Sizes& shape) {
      return tensor_in(Ort::ConstValue(call.GetOutput(index, shape)));
    };
    // The call has a stream only if another provider of the session runs on one.
    engines.run(inputs, destination, stream_ != nullptr ? stream_ : call.GetGPUComputeStream());
  }

  void* stream_;
};

Provider::Provider(Settings settings, Log log)
    : OrtEp{ORT_API_VERSION}, settings_(std::move(settings)), log_(log) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim_nodes(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** parts, OrtNode** context_nodes) noexcept {
    return status_of(
        [&] { static_cast<Provider*>(self)->compile(graphs, fused, count, parts, context_nodes); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** parts, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(parts, count)) delete static_cast<Part*>(part);
  };
}

void Provider::claim_nodes(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
  // Subgraphs come first. One that had a part could no longer join its If or its Loop in a single engine.
  if (graph.GetParentNode() != nullptr) return;
  try {
    settings_.read_for(graph);
  } catch (const Error&) {
    bad_options_ = std::current_exception();
  }
  const Partition found = partition(graph, settings_.of_whole_model());
  reasons_ = found.reasons;
  is_one_part_ = found.parts.size() == 1 && found.reasons.empty();
  if (found.parts.empty()) log_reasons();
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  for (const std::vector<Ort::ConstNode>& part : found.parts) {
    const std::vector<const OrtNode*> nodes(part.begin(), part.end());
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
}

void Provider::log_reasons() {
  for (const std::string& reason : std::exchange(reasons_, {})) log_.warn(reason);
}

void Provider::compile(const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                       OrtNodeComputeInfo** parts, OrtNode** context_nodes) {
  if (bad_options_) std::rethrow_exception(bad_options_);
  log_reasons();
  std::vector<std::unique_ptr<Part>> compiled;
  std::vector<Ort::Node> saved(count);
  for (std::size_t i = 0; i < count; ++i)
    compiled.push_back(compile_part(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]), saved[i]));
  for (std::size_t i = 0; i < count; ++i) {
    parts[i] = compiled[i].release();
    if (settings_.context.is_enabled) context_nodes[i] = saved[i].release();
  }
}

std::unique_ptr<Part> Provider::compile_part(const Ort::ConstGraph& graph, const Ort::ConstNode& fused,
                                             Ort::Node& context_node) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const bool is_saved = is_own_context(nodes.front());
  const Bytes onnx = is_saved ? Bytes() : write_model(graph, nodes, fused.GetInputs(), fused.GetOutputs());
  Model model = is_saved ? read_context(graph, nodes.front(), settings_.context, settings_.texts_for_parts())
                         : Model(onnx, settings_.texts_for_parts());
  settings_.fit_part(model, fused.GetInputs(), is_one_part_);
  Engines::Reopen reopen;
  if (!is_saved)
    reopen = [onnx, texts = settings_.texts_for_parts()](const InputShapes& shapes) {
      return Model(with_input_shapes(onnx, shapes), texts);
    };
  auto part = std::make_unique<Part>(std::move(model), std::move(reopen), fused, settings_.stream, log_);
  const std::optional<Engine> engine = part->engines.build_ahead();
  log_.info(fmt::format("{} has {} of the model's nodes, and {}", fused.GetName(), nodes.size(),
                        engine ? "an engine for " + engine->target() : "gets its engine at its first run"));
  if (!settings_.context.is_enabled) return part;
  if (!engine)
    log_.warn(
        fmt::format("{} is saved without an engine, since its sizes or values are open; give the options "
                    "min_shapes and max_shapes, or values, to save one",
                    fused.GetName()));
  context_node = write_context(graph, fused, settings_.context, engine, onnx);
  return part;
}

}  // namespace pumice::ort
