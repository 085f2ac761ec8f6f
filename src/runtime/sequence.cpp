#include "pumice/sequence.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "engine/carry.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"
#include "runtime/sequence_buffers.h"

namespace pumice {

struct CarriedPair {
  std::size_t input = 0, output = 0;
  /// Its first axis gets longer.
  bool grows = false;
  bool is_in_place = false;
};

namespace {

std::vector<const Plan*> plans_of(const EngineState& engine) {
  std::vector<const Plan*> plans{&engine.plan()};
  for (const Plan& plan : engine.file.extra_plans) plans.push_back(&plan);
  return plans;
}

std::vector<CarriedPair> carried_pairs(const EngineState& engine) {
  std::vector<CarriedPair> pairs;
  for (std::size_t output = 0; output < engine.outputs.size(); ++output) {
    const auto name = input_carried_from(engine.file.options, engine.outputs[output].name);
    if (!name) continue;
    const auto input = std::ranges::find(engine.inputs, *name, &TensorInfo::name);
    if (input == engine.inputs.end()) damaged_record("it carries an output to an input that it lacks");
    CarriedPair& pair =
        pairs.emplace_back(CarriedPair{static_cast<std::size_t>(input - engine.inputs.begin()), output});
    for (const Plan* plan : plans_of(engine)) {
      const Shape &before = plan->inputs.at(pair.input).type.shape,
                  &after = plan->outputs.at(output).type.shape;
      pair.grows |= !before.empty() && !after.empty() && before.front() != after.front();
      pair.is_in_place |= std::ranges::count(plan->segments.front().updated_in_place, output) > 0;
    }
  }
  if (pairs.empty())
    bad_input("carry", "the engine carries nothing from one run to the next",
              "build it with --carry OUTPUT=INPUT");
  return pairs;
}

/// Whether Context::enqueue() takes GPU memory, and can be given buffers of the right sizes.
bool can_stay_on_gpu(const Engine& engine) {
  const Plan& plan = engine.state().plan();
  return engine.device() == Device::Cuda && std::ranges::none_of(plan.outputs, [&](const Port& output) {
           return depends_on_data(output.type.count(), plan.symbols);
         });
}

}  // namespace

class Sequence::State {
 public:
  explicit State(const Engine& engine)
      : engine_(engine), pairs_(carried_pairs(engine.state())), context_(engine.create_context()) {
    if (can_stay_on_gpu(engine))
      gpu_ = cuda::sequence_buffers(engine.state().run_options().gpu, pairs_.size());
  }

  NamedTensors run(NamedTensors given) {
    if (!has_run_) start(given);
    for (std::size_t i = 0; i < pairs_.size(); ++i)
      if (auto own = given.extract(input_of(i).name)) keep(i, own.mapped());
    NamedTensors results = gpu_ ? run_on_gpu(given) : run_from_host(given);
    has_run_ = true;
    return results;
  }

  NamedTensors carried() const { return has_run_ ? kept() : NamedTensors(); }
  void reset() { has_run_ = false; }

 private:
  const TensorInfo& input_of(std::size_t pair) const { return engine_.inputs()[pairs_[pair].input]; }

  void keep(std::size_t pair, const Tensor& tensor) {
    check_input_type(input_of(pair).name, input_of(pair).type, tensor.type());
    if (gpu_)
      gpu_->keep(pair, tensor);
    else
      on_host_[input_of(pair).name] = tensor.clone();
  }

  NamedTensors kept() const {
    NamedTensors tensors;
    for (std::size_t i = 0; i < pairs_.size(); ++i)
      tensors[input_of(i).name] = gpu_ ? gpu_->download(i) : on_host_.at(input_of(i).name).clone();
    return tensors;
  }

  /// The shapes of a plan's inputs in a first run, where those that are not given follow from those that are.
  std::vector<Ints> first_shapes(const Plan& plan, const NamedTensors& given) const {
    Ints symbols;
    for (const Symbol& symbol : plan.symbols) symbols.push_back(symbol.opt);
    for (const Port& input : plan.inputs) {
      const auto tensor = given.find(input.name);
      if (tensor == given.end() || tensor->second.rank() != input.type.rank()) continue;
      for (int axis = 0; axis < input.type.rank(); ++axis)
        if (const auto symbol = input.type.shape[axis].as_symbol())
          symbols[*symbol] = tensor->second.shape()[axis];
    }
    std::vector<Ints> shapes;
    for (const Port& input : plan.inputs)
      shapes.push_back(given.contains(input.name) ? given.at(input.name).shape()
                                                  : evaluate(input.type.shape, symbols));
    for (const CarriedPair& pair : pairs_)
      if (pair.grows && !given.contains(plan.inputs[pair.input].name)) shapes[pair.input].front() = 0;
    return shapes;
  }

  /// If no profile takes the inputs, the run will say so.
  void start(const NamedTensors& given) {
    const std::vector<const Plan*> plans = plans_of(engine_.state());
    const auto fits = [&](const Plan* plan) { return takes_shapes(*plan, first_shapes(*plan, given)); };
    const auto plan = std::ranges::find_if(plans, fits);
    const std::vector<Ints> shapes = first_shapes(plan != plans.end() ? **plan : *plans.front(), given);
    for (std::size_t i = 0; i < pairs_.size(); ++i)
      if (!given.contains(input_of(i).name)) keep(i, Tensor(input_of(i).type, shapes[pairs_[i].input]));
  }

  NamedTensors run_from_host(NamedTensors given) {
    given.merge(gpu_ ? kept() : NamedTensors(on_host_));
    NamedTensors results = context_.run_named(given);
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const Tensor next = results.extract(engine_.outputs()[pairs_[i].output].name).mapped();
      if (gpu_)
        gpu_->keep(i, next);
      else
        on_host_[input_of(i).name] = next;
    }
    return results;
  }

  /// Only a run from host memory can build the engine again with wider types, which later runs then use too.
  NamedTensors run_on_gpu(const NamedTensors& given) {
    try {
      return enqueue_and_wait(given);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::RunFailed || !engine_.state().can_widen()) throw;
      return run_from_host(given);
    }
  }

  NamedTensors enqueue_and_wait(NamedTensors given) {
    const EngineState& engine = engine_.state();
    for (std::size_t i = 0; i < pairs_.size(); ++i) given.emplace(input_of(i).name, Tensor());
    const std::vector<Tensor> tensors = order_inputs(engine.plan(), engine.file.options.values, given);
    std::vector<Ints> shapes;
    for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
    for (std::size_t i = 0; i < pairs_.size(); ++i) shapes[pairs_[i].input] = gpu_->kept(i).shape;

    std::vector<Buffer> inputs(tensors.size()), outputs;
    for (Ints& shape : engine_.output_shapes(shapes))
      outputs.push_back({nullptr, engine.outputs[outputs.size()].type, std::move(shape)});
    std::vector<bool> is_carried_input(inputs.size()), is_carried_output(outputs.size());
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const CarriedPair& pair = pairs_[i];
      gpu_->place_next(i, outputs[pair.output], pair.is_in_place);
      inputs[pair.input] = gpu_->kept(i);
      is_carried_input[pair.input] = is_carried_output[pair.output] = true;
    }
    std::vector<Tensor> staged;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_carried_input[i]) continue;
      staged.push_back(gpu_->pinned(tensors[i].type(), tensors[i].shape()));
      std::copy_n(tensors[i].bytes().data(), tensors[i].bytes().size(), staged.back().bytes().data());
      inputs[i] = {staged.back().bytes().data(), tensors[i].type(), shapes[i]};
    }
    NamedTensors results;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_carried_output[i]) continue;
      const Tensor& result = results[engine.outputs[i].name] =
          gpu_->pinned(outputs[i].type, outputs[i].shape);
      outputs[i].data = result.bytes().data();
    }
    context_.enqueue(inputs, outputs, gpu_->stream());
    context_.wait();
    for (std::size_t i = 0; i < pairs_.size(); ++i) gpu_->advance(i, outputs[pairs_[i].output]);
    return results;
  }

  Engine engine_;
  std::vector<CarriedPair> pairs_;
  /// One of these two holds the carried tensors.
  std::unique_ptr<SequenceBuffers> gpu_;
  NamedTensors on_host_;
  Context context_;
  bool has_run_ = false;
};

Sequence::Sequence(const Engine& engine) : state_(std::make_unique<State>(engine)) {}
Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

NamedTensors Sequence::run(const NamedTensors& inputs) { return state_->run(inputs); }
NamedTensors Sequence::carried() const { return state_->carried(); }
void Sequence::reset() { state_->reset(); }

}  // namespace pumice
