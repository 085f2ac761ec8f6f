#include "build.h"

#include <algorithm>
#include <utility>

#include "loaded_engine.h"
#include "tensorrt/shared/dla_fallback.h"

namespace nvinfer1 {
namespace detail {

Build::Build(const IBuilder& builder, INetworkDefinition& network, const IBuilderConfig& config,
             Memory memory)
    : builder_(builder), network_(network), config_(config), memory_(memory) {
  if (!network.model_)
    refuse("usage", "the network is empty", "read an ONNX model into it with nvonnxparser::IParser");
  if (!network.refusal_.cause.empty())
    refuse("unsupported-call", network.refusal_.cause, "change the model, and leave the call out");
  if (has(BuilderFlag::kSAFETY_SCOPE))
    refuse("unsupported-call", "Pumice has no BuilderFlag::kSAFETY_SCOPE",
           "build with TensorRT where its safety scope is needed");
}

pumice::ShapeProfile Build::ranges_of(const IOptimizationProfile* profile) const {
  pumice::ShapeProfile ranges;
  const std::array parts{&ranges.min_shapes, &ranges.shapes, &ranges.max_shapes};
  for (std::size_t which = 0; which < parts.size(); ++which) {
    pumice::InputShapes& shapes = *parts[which];
    if (profile != nullptr)
      for (const auto& [name, shape] : profile->shapes_[which]) shapes[name] = sizes_of(shape);
    for (const ITensor* input : network_.inputs_) {
      if (shapes.contains(input->name_)) continue;
      if (input->shape_.nbDims < 0 || std::ranges::count(sizes_of(input->shape_), -1) != 0)
        refuse("shape-needed",
               "the input " + in_quotes(input->name_) + " has an open size, and a profile gives it no range",
               "call setDimensions for its kMIN, kOPT and kMAX in each profile, and then "
               "addOptimizationProfile");
      shapes[input->name_] = sizes_of(input->shape_);
    }
  }
  return ranges;
}

pumice::BuildOptions Build::plain_options() const {
  pumice::BuildOptions options =
      pumice::tensorrt::options_for({.int8 = has(BuilderFlag::kINT8),
                                     .fp16 = has(BuilderFlag::kFP16),
                                     .bf16 = has(BuilderFlag::kBF16),
                                     .tf32 = config_.getFlag(BuilderFlag::kTF32),
                                     .sparse_weights = has(BuilderFlag::kSPARSE_WEIGHTS),
                                     .optimization_level = config_.level_},
                                    memory_.gpu());
  const pumice::ShapeProfile first = ranges_of(itemAt(config_.profiles_, 0));
  options.shapes = first.shapes;
  options.min_shapes = first.min_shapes;
  options.max_shapes = first.max_shapes;
  for (std::size_t i = 1; i < config_.profiles_.size(); ++i)
    options.extra_profiles.push_back(ranges_of(config_.profiles_[i]));
  for (const auto& [name, tensor] : network_.tensors_)
    if (tensor.has_chosen_type_) options.io_types[name] = pumice_type(tensor.type_, name);
  options.notice = warnings_to(builder_.logger_);
  return options;
}

pumice::tensorrt::LayerTypes Build::layer_types() const {
  pumice::tensorrt::LayerTypes asked;
  for (const ILayer& layer : network_.layers_) {
    if (layer.precisionIsSet()) asked[layer.name_].push_back(layer.getPrecision());
    for (const auto& [output, type] : layer.output_types_) asked[layer.name_].push_back(type);
  }
  return asked;
}

pumice::TensorNumbers Build::scales(const pumice::BuildOptions& options) const {
  const auto dequantizes = [](const ILayer& layer) { return layer.getType() == LayerType::kDEQUANTIZE; };
  if (options.precision != pumice::Precision::Int8 || std::ranges::any_of(network_.layers_, dequantizes))
    return {};
  pumice::TensorNumbers found;
  if (IInt8Calibrator* calibrator =
          config_.calibrator_ != nullptr ? config_.calibrator_ : builder_.own_.calibrator_) {
    const IOptimizationProfile* profile = config_.calibration_profile_;
    const pumice::BuildOptions measuring{
        .device = options.device,
        .precision = options.precision,
        .shapes = profile != nullptr ? ranges_of(profile).shapes : options.shapes,
        .notice = options.notice,
        .gpu = options.gpu,
        .io_types = options.io_types};
    found = calibrated_scales(*calibrator, *network_.model_, measuring, memory_);
  }
  for (const auto& [name, tensor] : network_.tensors_)
    if (tensor.dynamicRangeIsSet()) found[name] = tensor.range_ / 127;
  if (found.empty())
    log(builder_.logger_, Severity::kWARNING,
        "kINT8 is set, but there is no calibrator, dynamic range or Q/DQ node, so no layer runs in INT8.");
  return found;
}

std::optional<pumice::DlaOptions> Build::dla_options() const {
  const IBuilderConfig& own = builder_.own_;
  std::map<std::string, DeviceType> placed = config_.layer_devices_;
  placed.insert(own.layer_devices_.begin(), own.layer_devices_.end());
  const bool is_default = config_.device_ == DeviceType::kDLA || own.device_ == DeviceType::kDLA;
  if (!is_default &&
      std::ranges::none_of(placed, [](const auto& each) { return each.second == DeviceType::kDLA; }))
    return std::nullopt;

  const auto pool = [&](MemoryPoolType type) {
    return static_cast<std::int64_t>(config_.getMemoryPoolLimit(type));
  };
  const int core = config_.core_ != -1 ? config_.core_ : own.core_;
  pumice::DlaOptions dla{.core = core != -1 ? core : 0,
                         .sram_bytes = pool(MemoryPoolType::kDLA_MANAGED_SRAM),
                         .local_dram_bytes = pool(MemoryPoolType::kDLA_LOCAL_DRAM),
                         .global_dram_bytes = pool(MemoryPoolType::kDLA_GLOBAL_DRAM)};
  if (!is_default) dla.layer_devices.push_back({"*", pumice::Device::Cuda});
  for (const auto& [name, device] : placed)
    dla.layer_devices.push_back(
        {name, device == DeviceType::kDLA ? pumice::Device::Dla : pumice::Device::Cuda});
  return dla;
}

void Build::fall_back_from_dla(pumice::BuildOptions options, const pumice::DlaOptions& dla) const {
  const pumice::Device device = std::exchange(options.device, pumice::Device::Dla);
  options.dla = dla;
  options.plan_only = true;
  options.extra_profiles.clear();
  // The plan's notices would be about an engine that the program does not get.
  options.notice = {};
  network_.model_->options() = std::move(options);
  for (const auto& [is_warning, text] : pumice::tensorrt::fall_back_from_dla(
           network_.model_->build(), has(BuilderFlag::kGPU_FALLBACK), device))
    log(builder_.logger_, is_warning ? Severity::kWARNING : Severity::kINFO, text);
}

pumice::Engine Build::run() {
  pumice::Model& model = *network_.model_;
  if (!memory_.gpu())
    log(builder_.logger_, Severity::kWARNING,
        "There is no GPU, so the engine is for the CPU and for host addresses.");
  pumice::BuildOptions options = plain_options();
  model.run_options().gpu = options.gpu;
  options.layer_precisions = pumice::tensorrt::layer_precisions(model, options, layer_types());
  options.calib = scales(options);
  if (const std::optional<pumice::DlaOptions> dla = dla_options()) fall_back_from_dla(options, *dla);
  model.options() = options;
  pumice::Engine engine = model.build();
  log(builder_.logger_, Severity::kINFO,
      "Built an engine for " + engine.target() + ", in " + std::string(name_of(options.precision)) + ".");
  return engine;
}

}  // namespace detail

// Programs write it to a file, and some take an empty file for a failure.
IHostMemory* ITimingCache::serialize() const noexcept {
  return detail::host_memory_of(pumice::Bytes::copy_of("\n", 1));
}

IBuilder::IBuilder(ILogger& logger, int32_t release) noexcept : logger_(logger), release_(release) {
  detail::introduce(logger);
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return detail::or_logged<IHostMemory*>(logger_, "IBuilder::buildSerializedNetwork", nullptr, [&] {
    return detail::host_memory_of(
        detail::Build(*this, network, config, detail::Memory::current()).run().to_bytes());
  });
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
  return detail::or_logged<ICudaEngine*>(logger_, "IBuilder::buildEngineWithConfig", nullptr, [&] {
    const detail::Memory memory = detail::Memory::current();
    return new (std::nothrow) ICudaEngine(std::make_shared<detail::LoadedEngine>(
        detail::Build(*this, network, config, memory).run(), logger_, release_, memory));
  });
}

}  // namespace nvinfer1
