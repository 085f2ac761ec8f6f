#include "pumice/calibrate.h"
#include "support/tensors.h"
#include "tensorrt/program.h"

namespace pumice::test {
namespace {

using nvinfer1::BuilderFlag;

/// A DLA has convolutions, and has no Erf.
ModelWriter convolving_model(std::int64_t batch = 1) {
  return ModelWriter()
      .input("x", {batch, 16, 8, 8})
      .weight("w", random_tensor({16, 16, 3, 3}))
      .node("Identity", {"w"}, {"filter"})
      .node("Conv", {"x", "filter"}, {"c"})
      .node("Relu", {"c"}, {"r"})
      .node("Conv", {"r", "w"}, {"d"})
      .node("Erf", {"d"}, {"y"})
      .output("y");
}

class TensorRtBuilding : public TensorRtProgram {
 protected:
  Engine built() const {
    const std::unique_ptr<nvinfer1::IHostMemory> saved(engine->serialize());
    return Engine::from_bytes(Bytes::copy_of(saved->data(), saved->size()));
  }
  bool noted(std::string_view words) const { return notes.find(words) != std::string::npos; }
};

class TwoBatches : public nvinfer1::IInt8MinMaxCalibrator {
 public:
  int getBatchSize() const noexcept override { return 1; }
  bool getBatch(void* bindings[], const char*[], int) noexcept override {
    if (++asked > 2) return false;
    bindings[0] =
        batch_.emplace(random_tensor(type, {1, 16, 8, 8}, 1, asked * 127, asked * 127 + 1e-3)).address();
    return true;
  }
  const void* readCalibrationCache(std::size_t& length) noexcept override {
    length = cache.size();
    return cache.data();
  }
  void writeCalibrationCache(const void* data, std::size_t length) noexcept override {
    cache.assign(static_cast<const char*>(data), length);
  }

  DataType type = DataType::Float32;
  int asked = 0;
  std::string cache;

 private:
  std::optional<ProgramBuffer> batch_;
};

TEST_F(TensorRtBuilding, TheBuildersOldSettingsHoldWithAConfiguration) {
  ASSERT_TRUE(parse(convolving_model()));
  builder->setFp16Mode(true);
  config->setFlag(BuilderFlag::kSTRICT_TYPES);
  engine.reset(builder->buildEngineWithConfig(*network, *config));
  ASSERT_NE(engine, nullptr);
  EXPECT_EQ(built().build_options().precision, Precision::Fp16);
  engine.release()->destroy();
}

TEST_F(TensorRtBuilding, ADlaCoreMustExistAndEachFallbackHasItsCause) {
  ASSERT_TRUE(parse(convolving_model()));
  builder->setFp16Mode(true);
  builder->setDefaultDeviceType(nvinfer1::DeviceType::kDLA);
  builder->allowGPUFallback(true);
  builder->setDLACore(64);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("there is no DLA core 64 on orin: the valid ids are 0 and 1"));

  builder->setDLACore(0);
  ASSERT_TRUE(build());
  EXPECT_NE(built().device(), Device::Dla);
  EXPECT_TRUE(noted("Pumice drives no DLA") && noted("A DLA would take Conv")) << notes;
  EXPECT_TRUE(noted("A DLA would leave Erf") && noted("[dla-operator]")) << notes;

  builder->allowGPUFallback(false);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("set the builder flag GPU_FALLBACK"));
}

TEST_F(TensorRtBuilding, ADlaWithARangeOfShapesFallsBack) {
  ASSERT_TRUE(parse(convolving_model(-1)));
  add_profile("x", nvinfer1::Dims4(1, 16, 8, 8), nvinfer1::Dims4(4, 16, 8, 8));
  config->setDeviceType(network->getLayer(1), nvinfer1::DeviceType::kDLA);
  config->setFlag(BuilderFlag::kGPU_FALLBACK);
  ASSERT_TRUE(build());
  EXPECT_TRUE(noted("A DLA would leave Conv")) << notes;
}

TEST_F(TensorRtBuilding, ACalibratorGivesItsBatchesOnceAndThenItsCache) {
  TwoBatches calibrator;
  ASSERT_TRUE(parse(convolving_model(-1)));
  add_profile("x", nvinfer1::Dims4(1, 16, 8, 8), nvinfer1::Dims4(1, 16, 8, 8));
  config->setFlag(BuilderFlag::kINT8);
  ASSERT_TRUE(build());
  EXPECT_TRUE(noted("no calibrator")) << notes;
  config->setInt8Calibrator(&calibrator);
  for (int turn = 0; turn < 2; ++turn) {
    ASSERT_TRUE(build());
    EXPECT_EQ(calibrator.asked, 3);
    EXPECT_NEAR(built().build_options().calib.at("x"), 2, 1e-3);
    EXPECT_EQ(built().build_options().calib, parse_calibration_cache(calibrator.cache, "cache"));
  }
}

TEST_F(TensorRtBuilding, EveryLayerMayBeGivenAPrecision) {
  ASSERT_TRUE(parse(convolving_model()));
  config->setFlag(BuilderFlag::kFP16);
  ASSERT_EQ(network->getNbLayers(), 5);
  EXPECT_EQ(network->getLayer(3)->getType(), nvinfer1::LayerType::kCONVOLUTION);
  for (int i = 0; i < network->getNbLayers(); ++i)
    network->getLayer(i)->setPrecision(i < 3 ? nvinfer1::DataType::kHALF : nvinfer1::DataType::kFLOAT);
  ASSERT_TRUE(build());
  const Engine result = built();
  std::vector<std::string> precisions;
  for (const Layer& layer : result.layers())
    if (layer.operation == "Conv") precisions.push_back(layer.precision);
  EXPECT_EQ(precisions, (std::vector<std::string>{"fp16", "fp32"}));
}

TEST_F(TensorRtBuilding, ALayerGetsTheWidestTypeThatIsAskedOfIt) {
  ASSERT_TRUE(parse(convolving_model()));
  config->setFlag(BuilderFlag::kBF16);
  network->getLayer(3)->setPrecision(nvinfer1::DataType::kHALF);
  network->getLayer(3)->setOutputType(0, nvinfer1::DataType::kBF16);
  ASSERT_TRUE(build());
  const BuildOptions options = built().build_options();
  EXPECT_EQ(options.precision, Precision::Bf16);
  ASSERT_EQ(options.layer_precisions.size(), 1);
  EXPECT_EQ(options.layer_precisions[0].precision, Precision::Bf16);
}

TEST_F(TensorRtBuilding, AnInputOrAnOutputMayBeGivenAType) {
  TwoBatches calibrator;
  calibrator.type = DataType::Float16;
  ASSERT_TRUE(parse(convolving_model()));
  config->setFlag(BuilderFlag::kINT8);
  config->setInt8Calibrator(&calibrator);
  network->getInput(0)->setType(nvinfer1::DataType::kHALF);
  ASSERT_TRUE(build());
  EXPECT_EQ(engine->getTensorDataType("x"), nvinfer1::DataType::kHALF);
  EXPECT_EQ(engine->getTensorDataType("y"), nvinfer1::DataType::kFLOAT);
  EXPECT_NEAR(built().build_options().calib.at("x"), 2, 1e-3);
  network->getOutput(0)->setType(nvinfer1::DataType::kINT4);
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("\"y\" is given a type"));
}

TEST_F(TensorRtBuilding, WhatCannotBeDoneFailsByName) {
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("the network is empty"));
  EXPECT_FALSE(parse(ModelWriter().input("x", {1}).node("Frobnicate", {"x"}, {"y"}).output("y")));
  EXPECT_TRUE(logged("Frobnicate"));
  ASSERT_EQ(parser->getNbErrors(), 1);
  EXPECT_EQ(parser->getError(0)->code(), nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);

  ASSERT_TRUE(parse(convolving_model(-1)));
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("addOptimizationProfile"));
  network->getInput(0)->setDimensions(nvinfer1::Dims4(2, 16, 8, 8));
  ASSERT_TRUE(build());
  EXPECT_EQ(sizes_in(engine->getTensorShape("y")), (Ints{2, 16, 4, 4}));
  network->markOutput(*network->getLayer(1)->getOutput(0));
  EXPECT_FALSE(build());
  EXPECT_TRUE(logged("Pumice has no INetworkDefinition::markOutput"));
}

}  // namespace
}  // namespace pumice::test
