// Building engines, under TensorRT's names. See docs/tensorrt-cpp.md.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

namespace nvinfer1 {

/// Those from kDEBUG on change nothing, but for kSAFETY_SCOPE, which fails the build.
enum class BuilderFlag : int32_t {
  kFP16,
  kBF16,
  kINT8,
  kTF32,
  kSPARSE_WEIGHTS,
  kGPU_FALLBACK,
  kDEBUG,
  kSAFETY_SCOPE,
  kSTRICT_TYPES,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kFP8,
  kREFIT,
  kDIRECT_IO,
  kDISABLE_TIMING_CACHE,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE
};
using BuilderFlags = uint32_t;
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
using NetworkDefinitionCreationFlags = uint32_t;
enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
using TacticSources = uint32_t;
enum class CalibrationAlgoType : int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION
};

class IInt8Calibrator {
 public:
  virtual int32_t getBatchSize() const = 0;
  /// It gives the address of the next batch of each input, or false after the last.
  virtual bool getBatch(void* bindings[], const char* names[], int32_t count) = 0;
  virtual const void* readCalibrationCache(std::size_t& length) = 0;
  virtual void writeCalibrationCache(const void* cache, std::size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
  virtual ~IInt8Calibrator() = default;
};

class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

/// The builder that made it owns it.
class IOptimizationProfile {
 public:
  bool setDimensions(const char* input, OptProfileSelector which, const Dims& shape) noexcept {
    shapes_[static_cast<std::size_t>(which)][input] = detail::converted<Dims64>(shape);
    return true;
  }
  Dims getDimensions(const char* input, OptProfileSelector which) const noexcept {
    const std::map<std::string, Dims64>& shapes = shapes_[static_cast<std::size_t>(which)];
    return shapes.count(input) != 0 ? detail::converted<Dims>(shapes.at(input)) : Dims{-1, {}};
  }
  /// The build checks the ranges themselves.
  bool isValid() const noexcept {
    return shapes_[0].size() == shapes_[1].size() && shapes_[1].size() == shapes_[2].size();
  }

 private:
  friend class detail::Build;

  std::array<std::map<std::string, Dims64>, 3> shapes_;
};

/// It holds nothing, since Pumice always keeps its timings in the user's cache folder.
class TENSORRTAPI ITimingCache : public detail::Owned {
 public:
  IHostMemory* serialize() const noexcept;
  bool combine(const ITimingCache&, bool /*ignoreMismatch*/) noexcept { return true; }
  bool reset() noexcept { return true; }
};

class IBuilderConfig : public detail::Owned {
 public:
  void setFlags(BuilderFlags flags) noexcept { flags_ = flags; }
  BuilderFlags getFlags() const noexcept { return flags_; }
  void setFlag(BuilderFlag flag) noexcept { flags_ |= bitOf(flag); }
  void clearFlag(BuilderFlag flag) noexcept { flags_ &= ~bitOf(flag); }
  bool getFlag(BuilderFlag flag) const noexcept { return (flags_ & bitOf(flag)) != 0; }

  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
    if (profile == nullptr) return -1;
    profiles_.push_back(profile);
    return getNbOptimizationProfiles() - 1;
  }
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(profiles_.size()); }
  /// From 0, which times no kernel, to 5.
  void setBuilderOptimizationLevel(int32_t level) noexcept { level_ = level; }
  int32_t getBuilderOptimizationLevel() const noexcept { return level_; }

  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { calibrator_ = calibrator; }
  IInt8Calibrator* getInt8Calibrator() const noexcept { return calibrator_; }
  bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
    calibration_profile_ = profile;
    return true;
  }
  const IOptimizationProfile* getCalibrationProfile() const noexcept { return calibration_profile_; }

  void setDefaultDeviceType(DeviceType device) noexcept { device_ = device; }
  DeviceType getDefaultDeviceType() const noexcept { return device_; }
  void setDeviceType(const ILayer* layer, DeviceType device) noexcept {
    layer_devices_[layer->getName()] = device;
  }
  bool isDeviceTypeSet(const ILayer* layer) const noexcept {
    return layer_devices_.count(layer->getName()) != 0;
  }
  DeviceType getDeviceType(const ILayer* layer) const noexcept {
    return isDeviceTypeSet(layer) ? layer_devices_.at(layer->getName()) : device_;
  }
  /// Pumice drives no DLA.
  bool canRunOnDLA(const ILayer*) const noexcept { return false; }
  void setDLACore(int32_t core) noexcept { core_ = core; }
  int32_t getDLACore() const noexcept { return core_; }
  /// Only a DLA's pools matter: on a GPU, Pumice plans exactly the memory that it needs.
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept { pools_[pool] = bytes; }
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return pools_.count(pool) != 0 ? pools_.at(pool) : 0;
  }
  void setMaxWorkspaceSize(std::size_t bytes) noexcept {
    setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes);
  }
  std::size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }

  // These steer TensorRT's search for kernels, and change nothing here.
  ITimingCache* createTimingCache(const void*, std::size_t) const noexcept {
    return new (std::nothrow) ITimingCache;
  }
  bool setTimingCache(const ITimingCache& cache, bool /*ignoreMismatch*/) noexcept {
    timing_cache_ = &cache;
    return true;
  }
  const ITimingCache* getTimingCache() const noexcept { return timing_cache_; }
  bool setTacticSources(TacticSources) noexcept { return true; }
  TacticSources getTacticSources() const noexcept { return 0; }
  void setProfileStream(cudaStream_t) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity) noexcept {}
  void setMinTimingIterations(int32_t) noexcept {}
  void setAvgTimingIterations(int32_t) noexcept {}
  void setMaxAuxStreams(int32_t) noexcept {}

 private:
  friend class detail::Build;

  static BuilderFlags bitOf(BuilderFlag flag) noexcept { return 1U << static_cast<uint32_t>(flag); }

  BuilderFlags flags_ = bitOf(BuilderFlag::kTF32);
  std::vector<const IOptimizationProfile*> profiles_;
  int32_t level_ = 3, core_ = -1;
  IInt8Calibrator* calibrator_ = nullptr;
  const IOptimizationProfile* calibration_profile_ = nullptr;
  DeviceType device_ = DeviceType::kGPU;
  std::map<std::string, DeviceType> layer_devices_;
  std::map<MemoryPoolType, std::size_t> pools_;
  const ITimingCache* timing_cache_ = nullptr;
};

class TENSORRTAPI IBuilder : public detail::Owned {
 public:
  IBuilder(ILogger& logger, int32_t release) noexcept;

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags) noexcept {
    return new (std::nothrow) INetworkDefinition;
  }
  IBuilderConfig* createBuilderConfig() noexcept { return new (std::nothrow) IBuilderConfig; }
  IOptimizationProfile* createOptimizationProfile() noexcept {
    profiles_.emplace_back();
    return &profiles_.back();
  }

  /// The engine is for the current GPU or, on a machine with none, for the CPU.
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;

  ILogger* getLogger() const noexcept { return &logger_; }
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  /// Those of the Orin that a build for a DLA is planned for. Pumice drives neither of them.
  int32_t getNbDLACores() const noexcept { return 2; }
  bool setMaxThreads(int32_t) noexcept { return true; }

  // TensorRT 7's settings of the builder. They hold in every build, together with the configuration's.
  INetworkDefinition* createNetwork() noexcept { return createNetworkV2(0); }
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept {
    return buildEngineWithConfig(network, own_);
  }
  void setFp16Mode(bool isOn) noexcept { turn(BuilderFlag::kFP16, isOn); }
  bool getFp16Mode() const noexcept { return own_.getFlag(BuilderFlag::kFP16); }
  void setInt8Mode(bool isOn) noexcept { turn(BuilderFlag::kINT8, isOn); }
  bool getInt8Mode() const noexcept { return own_.getFlag(BuilderFlag::kINT8); }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { own_.setInt8Calibrator(calibrator); }
  void setStrictTypeConstraints(bool isOn) noexcept { turn(BuilderFlag::kSTRICT_TYPES, isOn); }
  void allowGPUFallback(bool isOn) noexcept { turn(BuilderFlag::kGPU_FALLBACK, isOn); }
  void setDefaultDeviceType(DeviceType device) noexcept { own_.setDefaultDeviceType(device); }
  DeviceType getDefaultDeviceType() const noexcept { return own_.getDefaultDeviceType(); }
  void setDeviceType(const ILayer* layer, DeviceType device) noexcept { own_.setDeviceType(layer, device); }
  void setDLACore(int32_t core) noexcept { own_.setDLACore(core); }
  int32_t getDLACore() const noexcept { return own_.getDLACore(); }
  void setMaxWorkspaceSize(std::size_t bytes) noexcept { own_.setMaxWorkspaceSize(bytes); }
  /// A model from ONNX takes its batch from its shapes, so this changes nothing.
  void setMaxBatchSize(int32_t) noexcept {}
  int32_t getMaxBatchSize() const noexcept { return 1; }

 private:
  friend class detail::Build;

  void turn(BuilderFlag flag, bool isOn) noexcept { isOn ? own_.setFlag(flag) : own_.clearFlag(flag); }

  ILogger& logger_;
  int32_t release_;
  IBuilderConfig own_;
  std::deque<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) noexcept {
  return new (std::nothrow) IBuilder(logger, NV_TENSORRT_MAJOR);
}

}  // namespace nvinfer1
