#include "compress/rewrite/run_samples.h"

#include <algorithm>

#include "api/building.h"
#include "base/errors.h"
#include "base/numbers.h"
#include "base/text.h"
#include "compress/rewrite/codes.h"
#include "io/input_file.h"

namespace pumice {
namespace {

Tensor first_rows(const Tensor& output, const SampleBatch& batch) {
  if (batch.count == batch.size || output.rank() == 0 || output.shape()[0] != batch.size) return output;
  Ints shape = output.shape();
  shape[0] = batch.count;
  return {output.type(), shape, output.bytes().slice(0, output.bytes().size() / batch.size * batch.count)};
}

}  // namespace

FixedBatches fixed_batches(const onnx::ModelFile& model) {
  FixedBatches fixed;
  for (const onnx::DeclaredInput& input : onnx::declared_inputs(model))
    if (!input.shape.empty() && input.shape[0] > 0) fixed[input.name] = input.shape[0];
  return fixed;
}

std::int64_t samples_per_batch(const FixedBatches& fixed, const NamedTensors& sample) {
  std::int64_t batch = 0;
  for (const auto& [name, tensor] : sample) {
    const auto size = fixed.find(name);
    if (tensor.rank() == 0 || tensor.shape()[0] != 1 || size == fixed.end() ||
        (batch != 0 && batch != size->second))
      return 1;
    batch = size->second;
  }
  return std::max<std::int64_t>(batch, 1);
}

NamedTensors joined_samples(const std::vector<NamedTensors>& samples) {
  if (samples.size() == 1) return samples[0];
  NamedTensors batch;
  for (const auto& entry : samples[0]) {
    std::vector<Tensor> parts;
    parts.reserve(samples.size());
    for (const NamedTensors& sample : samples) parts.push_back(sample.at(entry.first));
    batch[entry.first] = io::concatenate_samples(parts, entry.first);
  }
  return batch;
}

void for_each_batch(const FixedBatches& fixed, const Samples& samples,
                    const std::function<void(const SampleBatch&)>& visit) {
  for (std::int64_t first = 0; first < samples.count;) {
    std::vector<NamedTensors> group{samples.read(first)};
    SampleBatch batch{.first = first, .size = samples_per_batch(fixed, group[0])};
    batch.count = std::min(batch.size, samples.count - first);
    for (std::int64_t i = 1; i < batch.size; ++i)
      group.push_back(i < batch.count ? samples.read(first + i) : group.back());
    batch.inputs = joined_samples(group);
    visit(batch);
    first += batch.count;
  }
}

BuildOptions measuring_options(const BuildOptions& build) {
  // A named target may be absent, and is no reason to prefer one device here.
  const bool names_device = build.target.empty() && build.device != Device::Dla && !build.plan_only;
  BuildOptions options{.device = names_device ? build.device : Device::Auto,
                       .sparsity = Sparsity::Off,
                       .values = build.values,
                       .threads = build.threads,
                       .tune = false,
                       .cache_dir = build.cache_dir,
                       .strip = true,
                       .calib = build.calib};
  options.io_types = build.io_types;
  options.io_layouts = build.io_layouts;
  options.carry = build.carry;
  if (!build.calib.empty()) {
    options.precision = codes_for(build).precision;
    // A GPU would otherwise leave the layers that are faster so in FP16, and hide their error.
    options.layer_precisions = {{"*", options.precision}};
  }
  return options;
}

EngineMaker maker_of(onnx::ModelFile model) {
  return [model = std::move(model)](const BuildOptions& options) {
    return build_engine(model, options, {.threads = options.threads});
  };
}

ModelRunner::ModelRunner(EngineMaker make, BuildOptions options, Samples samples)
    : make_(std::move(make)), options_(std::move(options)), samples_(std::move(samples)) {}

ModelRunner::ModelRunner(onnx::ModelFile model, const BuildOptions& build, Samples samples)
    : ModelRunner(maker_of(std::move(model)), measuring_options(build), std::move(samples)) {}

ModelRunner::ModelRunner(const Engine& engine) : options_(engine.build_options()) { use(engine); }

void ModelRunner::use(const Engine& engine) {
  context_.reset();
  engine_ = engine;
  context_.emplace(engine.create_context());
  output_names_.clear();
  for (const TensorInfo& output : engine.outputs()) output_names_.push_back(output.name);
}

bool ModelRunner::takes(const InputShapes& shapes) const {
  return engine_ && std::ranges::all_of(engine_->inputs(), [&](const TensorInfo& input) {
           const auto given = shapes.find(input.name);
           return given == shapes.end() ||
                  (std::ranges::equal(given->second, input.min_shape, std::greater_equal<>()) &&
                   std::ranges::equal(given->second, input.max_shape, std::less_equal<>()));
         });
}

bool ModelRunner::build_for_all_samples(const InputShapes& shapes) {
  BuildOptions ranged = options_;
  ranged.shapes = ranged.min_shapes = ranged.max_shapes = shapes;
  for (std::int64_t index = 0; index < samples_.count; ++index) {
    for (const auto& [name, tensor] : samples_.read(index)) {
      if (!shapes.contains(name) || std::ssize(shapes.at(name)) != tensor.rank()) continue;
      // A first axis of 1 may have been grouped into the batch.
      for (int axis = tensor.rank() > 0 && tensor.shape()[0] == 1 ? 1 : 0; axis < tensor.rank(); ++axis) {
        std::int64_t &least = ranged.min_shapes[name][axis], &most = ranged.max_shapes[name][axis];
        least = std::min(least, tensor.shape()[axis]);
        most = std::max(most, tensor.shape()[axis]);
      }
    }
  }
  try {
    use(make_(ranged));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput && error.kind() != ErrorKind::Unsupported) throw;
    return false;
  }
  return true;
}

NamedTensors ModelRunner::run_named(NamedTensors inputs) {
  for (const auto& entry : options_.values) inputs.erase(entry.first);
  InputShapes shapes;
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  if (make_ && !takes(shapes)) {
    const bool may_range = engine_ && !has_tried_range_;
    has_tried_range_ = engine_.has_value();
    options_.shapes = shapes;
    if (!may_range || !build_for_all_samples(shapes)) use(make_(options_));
  }
  return context_->run_named(inputs);
}

std::vector<Tensor> ModelRunner::run(const SampleBatch& batch, const std::vector<std::string>& order) {
  const NamedTensors named = run_named(batch.inputs);
  const bool has_names = !order.empty() && std::ranges::all_of(order, [&](const std::string& name) {
    return named.contains(name);
  });
  if (!order.empty() && !has_names && order.size() != output_names_.size())
    bad_input("other-model",
              fmt::format("the original gives {}, but the model gives {}", in_quotes(join(order, ", ")),
                          in_quotes(join(output_names_, ", "))),
              "give the model that it was made from");
  std::vector<Tensor> outputs;
  for (const std::string& name : has_names ? order : output_names_)
    outputs.push_back(first_rows(named.at(name), batch));
  return outputs;
}

}  // namespace pumice
