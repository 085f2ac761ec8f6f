#include <array>

#include "pumice/build.h"
#include "support/tensors.h"
#include "tensorrt/program.h"

namespace pumice::test {
namespace {

using nvinfer1::Dims2;
using TensorRtRunning = TensorRtProgram;

/// Each row of "y" is the softmax of twice that row of "x", and "best" has the place of its largest.
ModelWriter scoring_model(std::int64_t batch) {
  return ModelWriter()
      .input("x", {batch, 3})
      .node("Add", {"x", "x"}, {"twice"})
      .node("Softmax", {"twice"}, {"y"})
      .node("ArgMax", {"x"}, {"best"}, {int_attribute("axis", 1), int_attribute("keepdims", 0)})
      .output("y")
      .output("best");
}

Tensor scores_of(const Tensor& x) {
  return build_engine(scoring_model(x.shape()[0]).file().proto, {.device = Device::Cpu})
      .create_context()
      .run({x})[0];
}

Tensor two_rows() { return tensor_of({2, 3}, {0, 1, 3, 2, 0, 1}); }

TEST_F(TensorRtRunning, ABlockingRunIsRightWhereFp16Overflows) {
  ASSERT_TRUE(parse(ModelWriter()
                        .input("x", {2, 3})
                        .weight("w", tensor_of({3, 3}, {300, 0, 0, 0, 300, 0, 0, 0, 300}))
                        .node("MatMul", {"x", "w"}, {"p"})
                        .node("Relu", {"p"}, {"r"})
                        .node("MatMul", {"r", "w"}, {"y"})
                        .output("y")));
  config->setFlag(nvinfer1::BuilderFlag::kFP16);
  ASSERT_TRUE(build());
  const ProgramBuffer x(tensor_of({2, 3}, {0, 1, 2, 0, 0, 1000})), y(two_rows());
  const std::array bindings{x.address(), y.address()};
  ASSERT_TRUE(context->executeV2(bindings.data()));
  EXPECT_TRUE(is_close(y.contents(), tensor_of({2, 3}, {0, 9e4, 18e4, 0, 0, 9e7})));
}

TEST_F(TensorRtRunning, AShapeTensorLiesOnTheDeviceLikeAnyInput) {
  ASSERT_TRUE(parse(ModelWriter()
                        .input("x", {2, 3})
                        .input("to", {2}, DataType::Int64)
                        .node("Reshape", {"x", "to"}, {"y"})
                        .output("y")));
  ASSERT_TRUE(build());
  const ProgramBuffer x(two_rows()), to(tensor_of({2}, {3, 2}).cast(DataType::Int64)), y(two_rows());
  const std::array bindings{x.address(), to.address(), y.address()};
  ASSERT_TRUE(context->executeV2(bindings.data()));
  EXPECT_EQ(sizes_in(context->getTensorShape("y")), (Ints{3, 2}));
}

TEST_F(TensorRtRunning, ByNameWithARangeOfShapes) {
  ASSERT_TRUE(parse(scoring_model(-1)));
  EXPECT_EQ(sizes_in(network->getInput(0)->getDimensions()), (Ints{-1, 3}));
  add_profile("x", Dims2(1, 3), Dims2(4, 3));
  ASSERT_TRUE(build());
  ASSERT_EQ(engine->getNbIOTensors(), 3);
  EXPECT_STREQ(engine->getIOTensorName(2), "best");
  EXPECT_EQ(engine->getTensorIOMode("y"), nvinfer1::TensorIOMode::kOUTPUT);
  EXPECT_EQ(engine->getTensorDataType("best"), nvinfer1::DataType::kINT64);
  EXPECT_EQ(sizes_in(context->getTensorShape("y")), (Ints{-1, 3}));
  EXPECT_EQ(context->getMaxOutputSize("best"), 32);

  EXPECT_FALSE(context->allInputDimensionsSpecified() || context->enqueueV3(nullptr));
  EXPECT_TRUE(logged("the shape of \"x\" is not set"));
  EXPECT_FALSE(context->setInputShape("x", Dims2(5, 3)));
  EXPECT_TRUE(logged("takes 1x3 to 4x3"));
  EXPECT_EQ(engine->getTensorShape("z").nbDims, -1);
  EXPECT_TRUE(logged("use one of \"x\", \"y\", \"best\""));

  ASSERT_TRUE(context->setInputShape("x", Dims2(2, 3)));
  EXPECT_EQ(sizes_in(context->getTensorShape("y")), (Ints{2, 3}));
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logged("is null"));
  const ProgramBuffer x(two_rows()), y(Tensor(DataType::Float32, {2, 3})), best(Tensor(DataType::Int64, {2}));
  context->setInputTensorAddress("x", x.address());
  context->setTensorAddress("y", y.address());
  context->setTensorAddress("best", best.address());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_TRUE(is_close(y.contents(), scores_of(two_rows())));
  EXPECT_EQ(to_ints(best.contents()), (Ints{2, 0}));
}

TEST_F(TensorRtRunning, ByBindingEachProfileHasItsOwnAndIntegersAreNarrow) {
  ASSERT_TRUE(parse(scoring_model(-1)));
  add_profile("x", Dims2(8, 3), Dims2(8, 3));
  add_profile("x", Dims2(1, 3), Dims2(2, 3));
  ASSERT_TRUE(build());
  ASSERT_EQ(engine->getNbBindings(), 6);
  EXPECT_EQ(engine->getBindingIndex("y [profile 1]"), 4);
  EXPECT_TRUE(engine->bindingIsInput(3));
  EXPECT_EQ(engine->getBindingDataType(5), nvinfer1::DataType::kINT32);
  EXPECT_EQ(sizes_in(engine->getProfileDimensions(3, 1, nvinfer1::OptProfileSelector::kMIN)), (Ints{1, 3}));
  EXPECT_FALSE(context->setOptimizationProfile(2));
  EXPECT_TRUE(logged("from 0 to 1"));

  ASSERT_TRUE(context->setOptimizationProfile(1) && context->setBindingDimensions(3, Dims2(2, 3)));
  const ProgramBuffer x(two_rows()), y(Tensor(DataType::Float32, {2, 3})),
      best(tensor_of({4}, {7, 7, 7, 7}, DataType::Int32));
  const std::vector<void*> bindings{nullptr, nullptr, nullptr, x.address(), y.address(), best.address()};
  ASSERT_TRUE(context->enqueueV2(bindings.data(), nullptr, nullptr));
  EXPECT_TRUE(is_close(y.contents(), scores_of(two_rows())));
  EXPECT_EQ(to_ints(best.contents()), (Ints{2, 0, 7, 7}));
}

TEST_F(TensorRtRunning, AnAllocatorGetsTheShapeThatTheDataDecides) {
  struct Allocator : nvinfer1::IOutputAllocator {
    void* reallocateOutput(const char*, void*, std::uint64_t size, std::uint64_t) noexcept override {
      return buffer.emplace(Tensor(DataType::Int64, {static_cast<std::int64_t>(size / 8)})).address();
    }
    void notifyShape(const char*, const nvinfer1::Dims& dims) noexcept override { shape = sizes_in(dims); }

    std::optional<ProgramBuffer> buffer;
    Ints shape;
  } allocator;
  ASSERT_TRUE(parse(ModelWriter().input("x", {4}).node("NonZero", {"x"}, {"places"}).output("places")) &&
              build());
  EXPECT_EQ(sizes_in(context->getTensorShape("places")), (Ints{1, -1}));
  const ProgramBuffer x(tensor_of({4}, {0, 5, 0, 6}));
  context->setTensorAddress("x", x.address());
  context->setOutputAllocator("places", &allocator);
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(allocator.shape, (Ints{1, 2}));
  EXPECT_EQ(to_ints(allocator.buffer.value().contents()), (Ints{1, 3}));
}

TEST_F(TensorRtRunning, InTheProgramsMemoryAndWithAProfiler) {
  struct Profiler : nvinfer1::IProfiler {
    void reportLayerTime(const char*, float milliseconds) noexcept override {
      layers += milliseconds >= 0 ? 1 : 0;
    }
    int layers = 0;
  } profiler;
  ASSERT_TRUE(parse(scoring_model(2)) && build());
  context.reset(engine->createExecutionContextWithoutDeviceMemory());
  context->setProfiler(&profiler);
  const ProgramBuffer x(two_rows()), y(Tensor(DataType::Float32, {2, 3})), best(Tensor(DataType::Int64, {2}));
  const std::vector<void*> bindings{x.address(), y.address(), best.address()};
  EXPECT_FALSE(context->executeV2(bindings.data()));
  EXPECT_TRUE(logged("call setDeviceMemory"));

  const ProgramBuffer memory(Tensor(DataType::UInt8, {engine->getDeviceMemorySizeV2() + 256}));
  context->setDeviceMemory(
      reinterpret_cast<void*>(round_up(reinterpret_cast<std::intptr_t>(memory.address()), 256)));
  ASSERT_TRUE(context->executeV2(bindings.data()));
  EXPECT_TRUE(is_close(y.contents(), scores_of(two_rows())));
  EXPECT_EQ(profiler.layers, engine->getNbLayers());
}

TEST_F(TensorRtRunning, WhatIsNoEngineOfOursIsRefusedByItsKind) {
  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(*this));
  const std::string theirs = "ftrt" + std::string(60, '\1');
  EXPECT_EQ(runtime->deserializeCudaEngine(theirs.data(), theirs.size()), nullptr);
  EXPECT_TRUE(logged("a TensorRT engine, which only TensorRT can load"));
  const Bytes model = scoring_model(1).file().proto;
  EXPECT_EQ(runtime->deserializeCudaEngine(model.data(), model.size()), nullptr);
  EXPECT_TRUE(logged("an ONNX model"));
  EXPECT_EQ(runtime->deserializeCudaEngine(nullptr, 0), nullptr);
  EXPECT_TRUE(logged("empty"));
}

TEST_F(TensorRtRunning, AnEngineForADlaIsNeverSimulated) {
  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(*this));
  const Bytes model =
      ModelWriter().input("x", {1, 8, 4, 4}).node("Relu", {"x"}, {"y"}).output("y").file().proto;
  const Bytes strict =
      build_engine(model, {.device = Device::Dla, .dla = {.gpu_fallback = false}}).to_bytes();
  EXPECT_EQ(runtime->deserializeCudaEngine(strict.data(), strict.size()), nullptr);
  EXPECT_TRUE(logged("drives no DLA hardware"));

  const Bytes lenient = build_engine(model, {.device = Device::Dla}).to_bytes();
  engine.reset(runtime->deserializeCudaEngine(lenient.data(), lenient.size()));
  ASSERT_NE(engine, nullptr);
  const std::unique_ptr<nvinfer1::IHostMemory> saved(engine->serialize());
  EXPECT_NE(Engine::from_bytes(Bytes::copy_of(saved->data(), saved->size())).device(), Device::Dla);
}

}  // namespace
}  // namespace pumice::test
