#include "compress/rewrite/run_samples.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "api/building.h"
#include "base/numbers.h"
#include "io/input_file.h"

namespace pumice {
namespace {

using FixedBatches = std::map<std::string, std::int64_t>;

/// How many such samples make a batch.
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

Tensor first_rows(const Tensor& output, const SampleBatch& batch) {
  if (batch.count == batch.size || output.rank() == 0 || output.shape()[0] != batch.size) return output;
  Ints shape = output.shape();
  shape[0] = batch.count;
  return {output.type(), shape, output.bytes().slice(0, output.bytes().size() / batch.size * batch.count)};
}

}  // namespace

void for_each_batch(const onnx::ModelFile& model, const Samples& samples,
                    const std::function<void(const SampleBatch&)>& visit) {
  FixedBatches fixed;
  for (const onnx::DeclaredInput& input : onnx::declared_inputs(model))
    if (!input.shape.empty() && input.shape[0] > 0) fixed[input.name] = input.shape[0];
  for (std::int64_t first = 0; first < samples.count;) {
    std::vector<NamedTensors> group{samples.read(first)};
    SampleBatch batch{.first = first, .size = samples_per_batch(fixed, group[0])};
    batch.count = std::min(batch.size, samples.count - first);
    for (std::int64_t i = 1; i < batch.size; ++i)
      group.push_back(i < batch.count ? samples.read(first + i) : group.back());
    for (const auto& [name, tensor] : group[0]) {
      std::vector<Tensor> parts;
      parts.reserve(group.size());
      for (const NamedTensors& sample : group) parts.push_back(sample.at(name));
      batch.inputs[name] = batch.size == 1 ? tensor : io::concatenate_samples(parts, name);
    }
    visit(batch);
    first += batch.count;
  }
}

ModelRunner::ModelRunner(onnx::ModelFile model, const BuildOptions& build)
    : model_(std::move(model)),
      // A named target may be absent, and is no reason to prefer one device here.
      options_{.device = build.target.empty() && build.device != Device::Dla ? build.device : Device::Auto,
               .precision = build.calib.empty() ? Precision::Fp32 : Precision::Int8,
               .sparsity = Sparsity::Off,
               .values = build.values,
               .threads = build.threads,
               .tune = false,
               .cache_dir = build.cache_dir,
               .strip = true,
               .calib = build.calib} {}

std::vector<Tensor> ModelRunner::run(const SampleBatch& batch) {
  NamedTensors inputs = batch.inputs;
  for (const auto& entry : options_.values) inputs.erase(entry.first);
  InputShapes shapes;
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  if (!engine_ || shapes != options_.shapes) {
    options_.shapes = shapes;
    context_.reset();
    engine_ = build_engine(model_, options_, {.threads = options_.threads});
    context_.emplace(engine_->create_context());
  }
  const NamedTensors named = context_->run_named(inputs);
  std::vector<Tensor> outputs;
  for (const TensorInfo& output : engine_->outputs())
    outputs.push_back(first_rows(named.at(output.name), batch));
  return outputs;
}

void ErrorSums::add(const std::vector<Tensor>& before, const std::vector<Tensor>& after) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  sums_.resize(before.size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    Sums& sums = sums_[i];
    if (before[i].shape() != after.at(i).shape()) {
      sums.difference = sums.largest = kInfinity;
      continue;
    }
    const std::vector<float> old_values = to_floats(before[i]), new_values = to_floats(after[i]);
    for (std::size_t k = 0; k < old_values.size(); ++k) {
      const double was = old_values[k], now = new_values[k];
      if (std::isfinite(was)) sums.reference += was * was;
      if (was == now || (std::isnan(was) && std::isnan(now))) continue;
      const double difference = std::isfinite(now - was) ? std::abs(now - was) : kInfinity;
      sums.difference += difference * difference;
      sums.largest = std::max(sums.largest, difference);
    }
  }
}

std::vector<OutputError> ErrorSums::errors() const {
  std::vector<OutputError> errors;
  errors.reserve(sums_.size());
  for (const Sums& sums : sums_)
    errors.push_back({.relative = sums.difference == 0 ? 0 : std::sqrt(sums.difference / sums.reference),
                      .largest = sums.largest});
  return errors;
}

double ErrorSums::worst() const {
  double worst = 0;
  for (const OutputError& error : errors()) worst = std::max(worst, error.relative);
  return worst;
}

}  // namespace pumice
