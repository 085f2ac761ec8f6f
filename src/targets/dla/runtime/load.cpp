// Running the segments of an engine for a DLA, on a machine that has none.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "base/interruption.h"
#include "base/text.h"
#include "engine/stored_fields.h"
#include "ir/half_range.h"
#include "runtime/program.h"
#include "targets/dla/profiles/profile.h"
#include "targets/dla/runtime/stored.h"

namespace pumice::dla {
namespace {

/// The target is not here to be timed, and how long this machine takes in its place says nothing.
class EstimatedExecution : public Execution {
 public:
  explicit EstimatedExecution(std::vector<double> layer_ms) : layer_ms_(std::move(layer_ms)) {}

  std::vector<double> time_runs(int count) final {
    return std::vector<double>(count, std::accumulate(layer_ms_.begin(), layer_ms_.end(), 0.0));
  }
  std::vector<double> time_layers(int /*count*/) final { return layer_ms_; }

 private:
  std::vector<double> layer_ms_;
};

std::vector<double> estimates_of(const Segment& segment) {
  std::vector<double> times;
  for (const Layer& layer : segment.layers) times.push_back(layer.time_ms);
  return times;
}

Activation held_form(const Tensor& tensor, const StepTensor& how) {
  if (!how.held_as) return {how.name, tensor, how.type.quantization};
  return {how.name, encode(tensor.cast(DataType::Float32), *how.held_as), how.held_as->quantization};
}

Tensor rounded(const Tensor& tensor, const StepTensor& how) {
  return how.held_as ? held_form(tensor, how).values().cast(tensor.type()) : tensor;
}

/// Whether a Jetson's DLA would hold in FP16 a finite value that is too large for it.
bool overflows_half(const Tensor& tensor, const StepTensor& how) {
  return how.held_as && how.held_as->element == DataType::Float16 && tensor.type() == DataType::Float32 &&
         std::ranges::any_of(tensor.elements<float>(),
                             [](float x) { return std::isfinite(x) && std::fabs(x) > kLargestHalf; });
}

/// For each tensor, the layer that writes it, or else the first that reads it.
std::map<std::string, std::string> layers_by_tensor(const Segment& segment) {
  std::map<std::string, std::string> layers;
  for (const Layer& layer : segment.layers)
    for (const auto* tensors : {&layer.inputs, &layer.outputs})
      for (const LayerTensor& tensor : *tensors) layers.emplace(tensor.name, layer.name);
  return layers;
}

class SimulatedProgram : public Program {
 public:
  SimulatedProgram(const Segment& segment, const ProgramOptions& options)
      : stored_(from_record<StoredSteps>(segment.program)),
        layer_ms_(estimates_of(segment)),
        layers_by_tensor_(layers_by_tensor(segment)),
        keeps_activations_(options.keep_activations),
        is_jetson_(is_jetson_target(segment.target)) {
    if (options.threads > 0) stored_.threads = options.threads;
    if (stored_.input_count != std::ssize(segment.reads))
      damaged_record("a DLA segment has the wrong inputs");
    last_reader_.resize(stored_.input_count, -1);
    for (const Step& step : stored_.steps) {
      for (const StepTensor& input : step.inputs) note_reader(input.slot);
      last_reader_.resize(last_reader_.size() + step.outputs.size(), -1);
      runners_.push_back(step.executable ? std::optional<nvdla::Runner>(*step.executable) : std::nullopt);
      if (!step.executable) require_reference(step);
    }
    for (const int slot : stored_.results) note_reader(slot);
  }

  std::unique_ptr<Execution> create_execution() const override;

  Overflow overflow_of(const std::string& tensor) const {
    const auto found = layers_by_tensor_.find(tensor);
    return {found != layers_by_tensor_.end() ? found->second : tensor, true};
  }

  /// Gives the segment's outputs. `overflowed` is set to the first tensor that FP16 could not hold.
  std::vector<Tensor> run(std::vector<Tensor> slots, std::vector<Activation>& activations,
                          std::optional<std::string>& overflowed) const {
    const auto stored = [&](const Tensor& tensor, const StepTensor& how) {
      if (!overflowed && overflows_half(tensor, how)) overflowed = how.name;
      return rounded(tensor, how);
    };
    activations.clear();
    for (int index = 0; index < std::ssize(stored_.steps); ++index) {
      interruption_point();
      const Step& step = stored_.steps[index];
      std::vector<Tensor> inputs;
      for (const StepTensor& input : step.inputs) inputs.push_back(stored(slots[input.slot], input));
      // A Jetson's step is one layer, whose result is rounded here.
      const bool shows_inside = keeps_activations_ && !is_jetson_;
      const std::vector<Tensor> outputs =
          run_step(index, inputs, shows_inside ? &activations : nullptr, overflowed);
      if (outputs.size() != step.outputs.size())
        damaged_record("a step of a DLA segment has the wrong outputs");
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        slots.push_back(stored(outputs[i], step.outputs[i]));
        if (keeps_activations_ && is_jetson_) activations.push_back(held_form(outputs[i], step.outputs[i]));
      }
      for (const StepTensor& input : step.inputs)
        if (last_reader_[input.slot] == index) slots[input.slot] = {};
    }
    std::vector<Tensor> results;
    for (const int slot : stored_.results) results.push_back(slots[slot]);
    return results;
  }

 private:
  void note_reader(int slot) {
    if (slot < 0 || slot >= std::ssize(last_reader_))
      damaged_record("a DLA segment reads a tensor that no step has written");
    last_reader_[slot] = static_cast<int>(runners_.size());
  }

  static void require_reference(const Step& step) {
    if (!step.graph || step.outputs.empty()) damaged_record("a step of a DLA segment has nothing to run");
    if (reference_runner() != nullptr) return;
    throw Error(ErrorKind::DeviceUnavailable, "no-reference",
                fmt::format("the layer that gives {} has no NVDLA form, so it runs in the reference, which "
                            "pumice_runtime alone lacks",
                            in_quotes(step.outputs.front().name)),
                "link pumice_compiler too, or give that layer to the GPU with --layer-device");
  }

  std::vector<Tensor> run_step(int index, std::span<const Tensor> inputs, std::vector<Activation>* inside,
                               std::optional<std::string>& overflowed) const {
    if (const std::optional<nvdla::Runner>& runner = runners_[index])
      return runner->run(inputs, stored_.threads, inside, &overflowed);
    return reference_runner()(stored_.steps[index].graph.value(), inputs);
  }

  StoredSteps stored_;
  std::vector<double> layer_ms_;
  std::map<std::string, std::string> layers_by_tensor_;
  bool keeps_activations_, is_jetson_;
  std::vector<std::optional<nvdla::Runner>> runners_;
  /// For each slot. The segment's results are read after the last step.
  std::vector<int> last_reader_;
};

class SimulatedExecution : public EstimatedExecution {
 public:
  SimulatedExecution(const SimulatedProgram& program, std::vector<double> layer_ms)
      : EstimatedExecution(std::move(layer_ms)), program_(program) {}

  void set_inputs(std::span<const Tensor> inputs, const Ints& /*symbol_values*/) override {
    inputs_.assign(inputs.begin(), inputs.end());
  }
  void run() override { outputs_ = program_.run(inputs_, activations_, overflowed_); }
  std::optional<Overflow> take_overflow() override {
    const std::optional<std::string> tensor = std::exchange(overflowed_, std::nullopt);
    return tensor ? std::optional(program_.overflow_of(*tensor)) : std::nullopt;
  }
  std::vector<Tensor> outputs() override { return outputs_; }
  std::vector<Activation> activations() override { return activations_; }

 private:
  const SimulatedProgram& program_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<Activation> activations_;
  std::optional<std::string> overflowed_;
};

std::unique_ptr<Execution> SimulatedProgram::create_execution() const {
  return std::make_unique<SimulatedExecution>(*this, layer_ms_);
}

class StandInExecution : public EstimatedExecution {
 public:
  StandInExecution(std::unique_ptr<Execution> host, std::vector<double> layer_ms)
      : EstimatedExecution(std::move(layer_ms)), host_(std::move(host)) {}

  void set_inputs(std::span<const Tensor> inputs, const Ints& symbol_values) override {
    host_->set_inputs(inputs, symbol_values);
  }
  void run() override { host_->run(); }
  std::vector<Tensor> outputs() override { return host_->outputs(); }
  std::optional<Overflow> take_overflow() override { return host_->take_overflow(); }
  std::vector<Activation> activations() override { return host_->activations(); }

 private:
  std::unique_ptr<Execution> host_;
};

/// This machine's GPU or CPU stands in for a Jetson's GPU. The segment's program is a segment for it.
class StandInProgram : public Program {
 public:
  StandInProgram(const Segment& segment, const ProgramOptions& options) : layer_ms_(estimates_of(segment)) {
    const auto host = from_record<Segment>(segment.program);
    host_ = load_program(host, options);
  }

  std::unique_ptr<Execution> create_execution() const override {
    return std::make_unique<StandInExecution>(host_->create_execution(), layer_ms_);
  }

 private:
  std::vector<double> layer_ms_;
  std::unique_ptr<Program> host_;
};

}  // namespace

ReferenceRunner& reference_runner() {
  static ReferenceRunner runner = nullptr;
  return runner;
}

std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options) {
  if (segment.device == Device::Dla) return std::make_unique<SimulatedProgram>(segment, options);
  return std::make_unique<StandInProgram>(segment, options);
}

}  // namespace pumice::dla
