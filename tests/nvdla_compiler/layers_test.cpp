#include "nvdla_compiler/harness.h"
#include "pumice/error.h"
#include "support/tensors.h"

namespace pumice::test::dla_compiler {
namespace {

using nvdla::nv_full, nvdla::nv_large, nvdla::nv_small;
using Unary = std::function<ValueId(Net&, ValueId)>;

Model one_layer(const Shape& input, const Unary& layer) {
  return [=](Net& g) { return std::vector{g.stored(layer(g, g.image(input)))}; };
}

ValueId times(Net& g, ValueId x, double factor) {
  return g.pointwise({x}, [=](auto in) { return in[0] * factor; });
}

std::vector<Unary> activations() {
  std::vector<Unary> all{
      [](Net& g, ValueId x) { return g.relu(x); },
      [](Net& g, ValueId x) { return g.clip(x, -0.3, 0.6); },
      [](Net& g, ValueId x) { return g.leaky_relu(x); },
      [](Net& g, ValueId x) {
        return g.op(ScalarOp::LeakyRelu, {x, g.random({g.size(x, 1), 1, 1})});
      },
      [](Net& g, ValueId x) { return g.mul(x, g.op(ScalarOp::Tanh, {g.op(ScalarOp::Softplus, {x})})); },
      [](Net& g, ValueId x) {
        return g.pointwise(
            {x}, [](auto in) { return select(in[0] < 0, apply(ScalarOp::Exp, {in[0]}) - 1, in[0]); });
      }};
  for (const ScalarOp op : {ScalarOp::Sigmoid, ScalarOp::Tanh, ScalarOp::Silu, ScalarOp::HardSwish,
                            ScalarOp::Gelu, ScalarOp::Abs})
    all.emplace_back([op](Net& g, ValueId x) { return g.op(op, {x}); });
  return all;
}

TEST(NvdlaLayers, ActivationsAlone) {
  for (const Unary& activation : activations())
    expect_right_everywhere([&](Net& g) {
      const ValueId wide = g.stored(times(g, g.image({1, 9, 7, 7}), 9));
      return std::vector{wide, g.stored(activation(g, wide))};
    });
}

TEST(NvdlaLayers, ActivationsAfterAConvolution) {
  for (const Unary& activation : activations()) {
    for (const Setting& setting : every_setting()) {
      // Without a table in SDP, the sums are stored first.
      const bool is_fused = setting.hardware.has_y_stage;
      const Outcome outcome = run_model(one_layer({1, 9, 5, 5},
                                                  [&](Net& g, ValueId x) {
                                                    const ValueId sums = times(g, g.convolution(x, 12), 6);
                                                    return activation(g, is_fused ? sums : g.stored(sums));
                                                  }),
                                        setting);
      ASSERT_TRUE(is_right(outcome)) << setting.name();
      EXPECT_TRUE(!is_fused || outcome.compiled.layers.size() == 1) << setting.name();
    }
  }
}

TEST(NvdlaLayers, SumsThatOnlyAFunctionReadsAreStoredOverTheRangeThatMatters) {
  const Model model = one_layer({1, 9, 12, 12}, [](Net& g, ValueId x) {
    return g.op(ScalarOp::Tanh, {times(g, g.convolution(x, 12), 30)});
  });
  const Outcome unfused = run_model(model, {nv_small(), Numbers::Calibrated}),
                fused = run_model(model, {nv_large(), Numbers::Calibrated});
  ASSERT_TRUE(is_right(unfused));
  EXPECT_TRUE(mentions(unfused.said("nvdla-scale"), "in finer steps"));
  EXPECT_LT(unfused.largest_error, 1.05 * fused.largest_error);
}

TEST(NvdlaLayers, TwoTensors) {
  for (const ScalarOp op : {ScalarOp::Add, ScalarOp::Sub, ScalarOp::Mul, ScalarOp::Max, ScalarOp::Min}) {
    for (const Shape& other : {Shape{2, 37, 4, 5}, Shape{2, 37, 1, 1}, Shape{2, 1, 4, 5}}) {
      const Model model = [&](Net& g) {
        const ValueId a = g.stored(g.add(g.image({2, 37, 4, 5}), g.scalar(0.4)));
        const ValueId b = g.stored(g.add(times(g, g.image(other), 2), g.scalar(-0.7)));
        return std::vector{a, b, g.stored(g.op(op, {b, a})), g.stored(g.relu(g.op(op, {a, b})))};
      };
      for (const Setting& setting : every_setting()) {
        const Outcome outcome = run_model(model, setting);
        const bool is_sum = op == ScalarOp::Add || op == ScalarOp::Sub;
        if (setting.numbers == Numbers::Asymmetric && !setting.hardware.has_y_stage && !is_sum) {
          EXPECT_TRUE(mentions(outcome.refusal.value().why, "zero point"));
        } else {
          EXPECT_TRUE(is_right(outcome)) << setting.name();
        }
      }
    }
  }
}

TEST(NvdlaLayers, ConstantsForEachChannelAndEachElement) {
  expect_right_everywhere(
      one_layer({1, 20, 3, 4}, [](Net& g, ValueId x) { return g.relu(g.batch_norm(x)); }));
  for (const ScalarOp op : {ScalarOp::Add, ScalarOp::Mul, ScalarOp::Max})
    expect_right_everywhere(one_layer({2, 20, 3, 4}, [&](Net& g, ValueId x) {
      return g.op(op, {x, g.random({20, 1, 4})});
    }));
}

TEST(NvdlaLayers, Pools) {
  const std::vector<WindowSpec> windows{{.stride = {2}},
                                        {.size = {2}, .stride = {2}, .pads = {0}},
                                        {.size = {13, 9}},
                                        {.size = {12}, .stride = {12}, .pads = {0}},
                                        {.size = {8, 1}, .stride = {1, 3}, .pads = {7, 0, 2, 0}}};
  for (const WindowSpec& window : windows) {
    expect_right_everywhere([&](Net& g) {
      const ValueId x = g.image({1, 9, 14, 25});
      return std::vector{g.stored(g.max_pool(x, window)), g.stored(g.mean_pool(x, window, true)),
                         g.stored(g.mean_pool(x, window))};
    });
  }
}

TEST(NvdlaLayers, GlobalPoolsOfAnySize) {
  for (const Shape& shape :
       {Shape{2, 40, 7, 7}, Shape{1, 9, 14, 14}, Shape{1, 3, 65, 33}, Shape{1, 2, 300}}) {
    expect_right_everywhere([&](Net& g) {
      const ValueId x = g.stored(g.relu(g.image(shape)));
      return std::vector{g.stored(g.global_mean(x)),
                         g.stored(g.reduce(x, Reducer::Max, shape.size() == 4 ? Ints{2, 3} : Ints{2}))};
    });
  }
}

ValueId lrn(Net& g, ValueId x, std::int64_t size, double alpha) {
  ExprBuilder e;
  std::vector<Scalar> at = e.coordinates(4);
  at[1] = at[1] + e.coordinate(4) - e.integer((size - 1) / 2);
  const Scalar near = e.load(0, DataType::Float32, at);
  const ValueId sums = g.node(Loops{g.shape(x), {size}, Reducer::Sum, e.finish(near * near)}, {x});
  return g.pointwise({x, sums}, [=](auto in) {
    return in[0] * apply(ScalarOp::Pow, {in[1] * alpha + 1, -0.75});
  });
}

TEST(NvdlaLayers, Lrn) {
  for (const std::int64_t size : {3, 5, 9})
    for (const double alpha : {1e-4, 1.5})
      expect_right_everywhere(
          one_layer({1, 37, 4, 4}, [&](Net& g, ValueId x) { return lrn(g, x, size, alpha); }));
  EXPECT_EQ(run_model(one_layer({1, 16, 2, 2}, [](Net& g, ValueId x) { return lrn(g, x, 11, 1); }),
                      {nv_full(), Numbers::Fp16})
                .refusal.value()
                .why,
            "it normalises over 11 channels, and CDP takes 3, 5, 7 or 9");
}

TEST(NvdlaLayers, AlignedConcatAndSliceAreFree) {
  const Model model = [](Net& g) {
    const ValueId x = g.image({1, 64, 4, 4});
    return std::vector{g.concat({g.convolution(g.slice(x, 1, 32, 32), 32), g.convolution(x, 5)})};
  };
  for (const Setting& setting : {Setting{nv_full(), Numbers::Fp16}, {nv_small(), Numbers::Calibrated}}) {
    const Outcome outcome = run_model(model, setting);
    ASSERT_TRUE(is_right(outcome));
    EXPECT_EQ(outcome.count_of(nvdla::Engine::Sdp), 2);
  }
}

TEST(NvdlaLayers, Moves) {
  expect_right_everywhere([](Net& g) {
    const ValueId x = g.image({2, 37, 6, 5}), y = g.stored(g.convolution(x, 3));
    const ValueId joined = g.stored(g.concat({y, x, y, g.stored(g.slice(x, 1, 5, 11, 3))}));
    const ValueId pixel = g.slice(g.slice(x, 2, 3, 1), 3, 2, 1);
    const ValueId shuffled =
        g.reshape(g.transpose(g.reshape(joined, {2, 6, 9, 6, 5}), {0, 2, 1, 3, 4}), {2, 54, 6, 5});
    return std::vector{joined,
                       joined,
                       g.stored(g.slice(x, 3, 1, 2, 2)),
                       pixel,
                       g.stored(g.concat({x, x}, 2)),
                       g.stored(g.concat({y, y}, 3)),
                       g.stored(shuffled)};
  });
}

TEST(NvdlaLayers, Pads) {
  for (const Pad& pad : {Pad{.begin = {0, 5, 0, 0}, .end = {0, 30, 0, 0}},
                         Pad{.begin = {0, 1, 1, 0}, .end = {0, 0, 2, 1}, .fill = 0.5},
                         Pad{Pad::Mode::Reflect, {0, 0, 2, 1}, {0, 0, 1, 2}},
                         Pad{Pad::Mode::Edge, {0, 0, 0, 2}, {0, 0, 1, 0}}})
    expect_right_everywhere(one_layer({1, 35, 3, 4}, [&](Net& g, ValueId x) { return g.node(pad, {x}); }));
}

TEST(NvdlaLayers, NearestEnlarging) {
  expect_right_everywhere(one_layer({1, 35, 3, 4}, [](Net& g, ValueId x) {
    ExprBuilder e;
    std::vector<Scalar> at = e.coordinates(4);
    at[2] = at[2] / e.integer(2);
    at[3] = at[3] / e.integer(3);
    return g.node(Loops{.shape = {1, 35, 6, 12}, .body = e.finish(e.load(0, DataType::Float32, at))}, {x});
  }));
}

TEST(NvdlaLayers, ALayerWithNoScaleRunsInFp16InTheSameLoadable) {
  for (const std::int64_t channels : {7, 24, 40}) {
    const Model model = [&](Net& g) {
      ValueId x = g.image({1, 8, 5, 5});
      for (int layer = 0; layer < 4; ++layer) x = g.relu(g.convolution(x, channels));
      return std::vector{x};
    };
    const BuildOptions options{.calib = {{"relu2_out", 0}, {"conv2_out", 0}}};
    const Outcome outcome = run_model(model, {nv_full(), Numbers::Calibrated}, options);
    ASSERT_TRUE(is_right(outcome));
    std::vector<std::string> precisions;
    for (const Layer& layer : outcome.compiled.layers) precisions.push_back(layer.precision);
    EXPECT_EQ(precisions, (std::vector<std::string>{"int8", "fp16", "fp16", "int8"}));
    EXPECT_TRUE(mentions(outcome.said("nvdla-precision"), "because \"relu2_out\" has no scale"));
    EXPECT_EQ(run_model(model, {nv_large(), Numbers::Calibrated}, options).refusal.value().why,
              "nv_large has only INT8, and \"relu2_out\" has no scale");
  }
}

TEST(NvdlaLayers, AnOpenBatchRunsASampleAtATime) {
  expect_right_everywhere([](Net& g) {
    return std::vector{
        g.stored(g.flatten(g.stored(g.convolution(g.image({g.symbol("n", 1, 3, 8), 3, 4, 4}), 5))))};
  });
}

TEST(NvdlaLayers, WhatNoTableHoldsIsRefusedInFp16AndExactInInt8) {
  const Model sine = one_layer({1, 4, 8, 8}, [](Net& g, ValueId x) { return g.op(ScalarOp::Sin, {x}); });
  EXPECT_TRUE(mentions(run_model(sine, {nv_full(), Numbers::Fp16}).refusal.value().why, "the best table"));
  const Outcome outcome = run_model(sine, {nv_small(), Numbers::Symmetric});
  EXPECT_TRUE(is_right(outcome));
  EXPECT_EQ(outcome.count_of(nvdla::Engine::Cdp), 1);
}

TEST(NvdlaLayers, SurfacesThatDoNotFitTheLoadableAreAnError) {
  nvdla::Executable executable =
      run_model(one_layer({1, 4, 2, 2}, [](Net& g, ValueId x) { return g.relu(x); }),
                {nv_full(), Numbers::Fp16})
          .compiled.executable;
  EXPECT_THROW(nvdla::Runner(executable).run(std::vector{random_tensor({1, 4, 2, 3})}), Error);
  executable.outputs[0].type.shape[1] = 400;
  EXPECT_THROW(nvdla::Runner{executable}, Error);
}

}  // namespace
}  // namespace pumice::test::dla_compiler
