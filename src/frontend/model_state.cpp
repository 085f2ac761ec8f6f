#include "frontend/model_state.h"

#include <algorithm>

#include "api/building.h"
#include "api/engine_inputs.h"
#include "base/errors.h"
#include "base/text.h"
#include "compress/calibration.h"
#include "engine/container.h"
#include "onnx/model.h"
#include "onnx/port_options.h"
#include "passes/precision/precision.h"
#include "pumice/plugin.h"
#include "report/dla.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"
#include "targets/dla/profiles/profile.h"

namespace pumice {
namespace {

/// A size is open unless every profile fixes it at one number.
std::vector<io::InputSlot> slots_of_engine(const EngineFile& engine) {
  std::vector<io::InputSlot> slots;
  for (const Port& port : engine.plan->inputs) {
    Ints shape = open_shape(port);
    // The first plan of an open engine is for a batch of 1, which is not the only one that it takes.
    if (is_open(engine) && !shape.empty() && shape[0] == 1) shape[0] = -1;
    for (const Plan& plan : engine.extra_plans) {
      const Ints other = open_shape(plan.inputs.at(slots.size()));
      for (std::size_t axis = 0; axis < std::min(shape.size(), other.size()); ++axis)
        if (other[axis] != shape[axis]) shape[axis] = -1;
    }
    slots.push_back({.name = port.name, .type = port.type.element, .shape = std::move(shape)});
  }
  for (const auto& [name, value] : engine.options.values)
    slots.push_back({.name = name, .type = value.type(), .shape = value.shape()});
  return slots;
}

bool fits_slot(const io::InputSlot& slot, const Ints& shape) {
  return std::equal(slot.shape.begin(), slot.shape.end(), shape.begin(), shape.end(),
                    [](std::int64_t wanted, std::int64_t size) { return wanted < 0 || wanted == size; });
}

bool some_profile_takes(const EngineFile& engine, const InputShapes& shapes) {
  return plan_takes_shapes(*engine.plan, shapes) ||
         std::ranges::any_of(engine.extra_plans,
                             [&](const Plan& plan) { return plan_takes_shapes(plan, shapes); });
}

}  // namespace

ModelState::ModelState(Request request)
    : request_(std::move(request)), run_{.threads = request_.options.threads, .gpu = request_.options.gpu} {
  if (request_.seed >= 0) run_.seed = request_.seed;
  for (const std::string& library : request_.plugins) {
    SourceScope::add(library, "plugin");
    load_plugin(library);
  }
}

ModelState::ModelState(const std::string& path, Request request) : ModelState(std::move(request)) {
  if (is_engine_file(path)) {
    engine_ = read_engine_file(path);
  } else {
    onnx_ = onnx::read_model(path);
  }
  take_request();
}

ModelState::ModelState(const Bytes& file, const std::string& path, Request request)
    : ModelState(std::move(request)) {
  if (starts_like_engine(file.text())) {
    engine_ = parse_engine_file(file, path.empty() ? kFileInMemory : path);
  } else {
    onnx_ = path.empty() ? model_in_memory(file) : onnx::with_external_data(file, path);
  }
  take_request();
}

void ModelState::take_request() {
  if (engine_ && !engine_->plan && !engine_->has_model())
    throw incompatible_engine(*engine_, other_plan_version(*engine_));
  if (engine_) options_ = engine_->options;
  inputs_ = engine_ && engine_->plan ? slots_of_engine(*engine_) : onnx::declared_inputs(onnx());
  request_.apply(inputs_, options_);
  dla::settle_options(options_);
  const bool has_its_ports = engine_ && engine_->plan && options_.io_types == engine_->options.io_types &&
                             options_.io_layouts == engine_->options.io_layouts &&
                             options_.carry == engine_->options.carry;
  if (!has_its_ports) {
    if (engine_) inputs_ = onnx::declared_inputs(onnx());
    onnx::apply_port_options(options_, inputs_);
  }
  if (!inputs_.empty() && inputs_.front().type == DataType::UInt8) {
    Metadata metadata = engine_ ? engine_->metadata : onnx::parse_model(onnx().proto, onnx().path).metadata;
    request_.image.frame_format = metadata[std::string(io::kFrameFormatKey)];
  }

  if (request_.has("min_shapes") || request_.has("max_shapes") || request_.has("extra_profiles") ||
      !request_.range_ends.max_shapes.empty())
    return;
  const InputShapes& asked = request_.options.shapes;
  for (io::InputSlot& slot : inputs_) {
    if (!asked.contains(slot.name) && !asked.contains("")) continue;
    slot.shape = options_.shapes.at(slot.name);
    slot.has_rank = true;
  }
}

const onnx::ModelFile& ModelState::onnx() {
  if (!onnx_) onnx_ = model_of(*engine_);
  return *onnx_;
}

void ModelState::specialise(const NamedTensors& tensors) {
  if (is_engine()) return;
  for (const io::InputSlot& slot : inputs_) {
    if (!tensors.contains(slot.name)) continue;
    const Tensor& tensor = tensors.at(slot.name);
    check_input_type(slot.name, slot.type, tensor.type());
    if (slot.has_rank && !fits_slot(slot, tensor.shape()))
      wrong_input_shape(slot.name, io::slot_shape_text(slot), tensor.shape());
    if (slot.decides_shapes) options_.values.try_emplace(slot.name, tensor);
    const bool has_range = options_.min_shapes.contains(slot.name) || options_.max_shapes.contains(slot.name);
    if ((!slot.has_rank || slot.shape != tensor.shape()) && !has_range &&
        !options_.values.contains(slot.name))
      options_.shapes.try_emplace(slot.name, tensor.shape());
  }
}

bool ModelState::keeps_engine() const {
  if (!is_engine()) return false;
  // These flags choose how an engine runs, or name what it already is.
  const BuildOptions& built = engine_->options;
  BuildOptions wanted = options_;
  wanted.threads = built.threads;
  if (wanted.device == Device::Auto) wanted.device = built.device;
  if (engine_->plan) {
    if (built.device != Device::Dla && wanted.target == engine_->plan->segments.front().target)
      wanted.target = built.target;
    if (some_profile_takes(*engine_, wanted.shapes)) wanted.shapes = built.shapes;
  }
  if (request_.data.empty() && same_stored_options(wanted, built)) return true;
  if (engine_->has_model() && options_.notice) {
    options_.notice(
        fmt::format("the flags differ from those that {} was built with, so it is being rebuilt in memory",
                    in_quotes(engine_->path)));
  }
  return false;
}

NamedTensors ModelState::read_inputs(const std::vector<std::string>& files) const {
  return read_input_files(files, inputs_, request_.image, options_.notice);
}

OpenSamples ModelState::samples(const std::vector<std::string>& paths, const std::string& flag) const {
  std::vector<io::InputSlot> open = inputs_;
  std::erase_if(open, [&](const io::InputSlot& input) { return options_.values.contains(input.name); });
  return open_samples(flag, paths, open, request_.image, options_.notice);
}

void ModelState::learn_from(const Samples& data, const CalibrationOptions& how) {
  if (takes_scales(options_) && request_.calib.empty()) {
    options_.calib = calibrate(source_of(onnx()), data, how, options_).scales;
  } else if (uses_precision(options_, Precision::Fp16) || uses_precision(options_, Precision::Bf16) ||
             takes_scales(options_.precision)) {
    options_.ranges = measure_ranges(source_of(onnx()), data, options_);
  } else {
    bad_input("usage", fmt::format("--data is given, but {} needs no data", name_of(options_.precision)),
              "add --precision fp16 or --precision int8");
  }
}

Engine ModelState::build() {
  if (!request_.data.empty()) learn_from(samples());
  return build_engine(onnx(), options_, run_);
}

Engine ModelState::build_anew() {
  if (is_engine() && !request_.has("target") && options_.target == engine_->options.target &&
      options_.device != Device::Dla)
    options_.target.clear();
  return build();
}

Engine ModelState::current() { return keeps_engine() ? current_engine(*engine_, options_, run_) : build(); }

Engine ModelState::ready() {
  Engine engine = keeps_engine() ? ready_engine(*engine_, options_, run_) : build();
  if (engine.device() == Device::Dla && options_.notice) options_.notice(report::simulation_text(engine));
  return engine;
}

Engine ModelState::to_explain(bool may_run) {
  options_.plan_only = options_.device == Device::Dla ||
                       (options_.device == Device::Cuda && (!may_run || !cuda::status().front().available));
  return current();
}

}  // namespace pumice
