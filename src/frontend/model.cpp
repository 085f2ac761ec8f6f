#include "pumice/model.h"

#include "api/engine_inputs.h"
#include "base/source_files.h"
#include "base/text.h"
#include "frontend/model_state.h"
#include "onnx/model.h"

namespace pumice {
namespace {

DeclaredTensor declared_output(const onnx::Declaration& declared) {
  DeclaredTensor output{.name = declared.name, .has_rank = declared.shape.has_value()};
  // A model need not say what its outputs are.
  if (declared.element != 0)
    output.type = onnx::element_type(declared.element, "output " + in_quotes(declared.name));
  if (declared.shape)
    for (const onnx::DeclaredSize& each : *declared.shape)
      output.shape.push_back(std::max<std::int64_t>(each.size, -1));
  return output;
}

}  // namespace

std::vector<OptionInfo> list_options() {
  std::vector<OptionInfo> all;
  for (const NamedOption& option : named_options()) {
    const bool is_negated = std::string_view(option.flag).starts_with("--no-");
    all.push_back({option.name, option.is_switch ? "true|false" : option.form,
                   std::string(is_negated ? "If false: " : "") + option.help});
  }
  return all;
}

struct Model::State {
  /// `file` is what a constructor of ModelState takes before its request.
  explicit State(const OptionTexts& texts, const auto&... file) {
    Request request;
    for (const auto& [name, text] : texts) request.set(name, text);
    request.options.notice = [this](std::string_view message) { early_notices.emplace_back(message); };
    const SourceScope scope(sources);
    model.emplace(file..., std::move(request));
    model->options().notice = {};
    for (const io::InputSlot& slot : model->inputs())
      inputs.push_back({slot.name, slot.type, slot.shape, slot.decides_shapes, slot.has_rank});
  }

  Engine make(Engine (ModelState::*how)()) {
    for (const std::string& message : std::exchange(early_notices, {}))
      if (model->options().notice) model->options().notice(message);
    const SourceScope scope(sources);
    return (*model.*how)();
  }

  /// Null unless it is an engine that holds no model.
  const EngineFile* stripped() const {
    const EngineFile* engine = model->engine_file();
    return engine != nullptr && !engine->has_model() ? engine : nullptr;
  }

  onnx::Model parsed() { return onnx::parse_model(model->onnx().proto, model->onnx().path); }

  std::shared_ptr<SourceFiles> sources = std::make_shared<SourceFiles>();
  /// Those from before the caller could set BuildOptions::notice.
  std::vector<std::string> early_notices;
  std::optional<ModelState> model;
  std::vector<DeclaredTensor> inputs;
};

Model::Model(const std::string& path, const OptionTexts& options)
    : state_(std::make_unique<State>(options, path)) {}
Model::Model(const Bytes& file, const OptionTexts& options, const std::string& path)
    : state_(std::make_unique<State>(options, file, path)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

bool Model::is_engine() const { return state_->model->is_engine(); }
const std::vector<DeclaredTensor>& Model::inputs() const { return state_->inputs; }

std::vector<DeclaredTensor> Model::outputs() const {
  std::vector<DeclaredTensor> outputs;
  if (const EngineFile* engine = state_->stripped()) {
    for (const Port& port : engine->plan->outputs)
      outputs.push_back({port.name, port.type.element, open_shape(port)});
    return outputs;
  }
  const onnx::Model parsed = state_->parsed();
  for (const onnx::Declaration& declared : parsed.graph.outputs) outputs.push_back(declared_output(declared));
  return outputs;
}

std::vector<NodeInfo> Model::nodes() const {
  if (state_->stripped() != nullptr) return {};
  const onnx::Model parsed = state_->parsed();
  std::vector<NodeInfo> nodes;
  for (const onnx::ModelNode& node : parsed.graph.nodes)
    nodes.push_back({node.name, node.op_type, node.domain, node.inputs, node.outputs});
  return nodes;
}

Metadata Model::metadata() const {
  const EngineFile* engine = state_->stripped();
  return engine != nullptr ? engine->metadata : state_->parsed().metadata;
}

BuildOptions& Model::options() { return state_->model->options(); }
RunOptions& Model::run_options() { return state_->model->run_options(); }

NamedTensors Model::read_inputs(const std::vector<std::string>& files) const {
  const SourceScope scope(state_->sources);
  return state_->model->read_inputs(files);
}

Samples Model::samples(const std::vector<std::string>& paths) const {
  const SourceScope scope(state_->sources);
  return state_->model->samples(paths).samples;
}

void Model::specialise(const NamedTensors& inputs) { state_->model->specialise(inputs); }
void Model::learn_from(const Samples& data, const CalibrationOptions& how) {
  state_->model->learn_from(data, how);
}

Engine Model::build() { return state_->make(&ModelState::build_anew); }
Engine Model::open() { return state_->make(&ModelState::ready); }

}  // namespace pumice
