// One build: a builder's, a network's and a configuration's wishes, as Pumice's options.
#pragma once

#include "NvInfer.h"
#include "common.h"
#include "tensorrt/shared/translation.h"

namespace nvinfer1::detail {

class Build {
 public:
  Build(const IBuilder& builder, INetworkDefinition& network, const IBuilderConfig& config, Memory memory);

  pumice::Engine run();

 private:
  /// On the configuration, or on the builder as in TensorRT 7.
  bool has(BuilderFlag flag) const { return config_.getFlag(flag) || builder_.own_.getFlag(flag); }
  pumice::ShapeProfile ranges_of(const IOptimizationProfile* profile) const;
  pumice::BuildOptions plain_options() const;
  pumice::tensorrt::LayerTypes layer_types() const;
  pumice::TensorNumbers scales(const pumice::BuildOptions& options) const;
  /// Nothing unless the program asks for a DLA.
  std::optional<pumice::DlaOptions> dla_options() const;
  void fall_back_from_dla(pumice::BuildOptions options, const pumice::DlaOptions& dla) const;

  const IBuilder& builder_;
  INetworkDefinition& network_;
  const IBuilderConfig& config_;
  Memory memory_;
};

/// Those of the calibrator's cache or, if it has none, of its batches, which have `options.shapes`.
pumice::TensorNumbers calibrated_scales(IInt8Calibrator& calibrator, pumice::Model& model,
                                        const pumice::BuildOptions& options, const Memory& memory);

}  // namespace nvinfer1::detail
