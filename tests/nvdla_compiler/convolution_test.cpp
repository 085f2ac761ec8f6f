#include <numeric>

#include "nvdla_compiler/harness.h"

namespace pumice::test::dla_compiler {
namespace {

using nvdla::nv_full, nvdla::nv_large, nvdla::nv_small;

Model one_conv(const Shape& input, std::int64_t filters, const WindowSpec& window = {},
               std::int64_t groups = 1) {
  return
      [=](Net& g) { return std::vector{g.stored(g.convolution(g.image(input), filters, window, groups))}; };
}

TEST(NvdlaConv, DepthwiseIsRightAtEveryWidth) {
  Ints widths(130);
  std::iota(widths.begin(), widths.end(), 1);
  widths.insert(widths.end(), {256, 512, 1024});
  for (const std::int64_t channels : widths)
    for (const Numbers numbers : {Numbers::Fp16, Numbers::Symmetric})
      ASSERT_TRUE(
          is_right(run_model(one_conv({1, channels, 32, 32}, channels, {}, channels), {nv_full(), numbers})))
          << channels << " channels, " << Setting{nv_full(), numbers}.name();
}

TEST(NvdlaConv, DepthwiseRunsInSlicesAndNotAsOneDenseLayer) {
  const Outcome outcome = run_model(one_conv({1, 1024, 4, 4}, 1024, {}, 1024), {nv_full(), Numbers::Fp16});
  ASSERT_TRUE(is_right(outcome));
  EXPECT_TRUE(mentions(outcome.said("nvdla-channel-slices"), "slices"));
  EXPECT_LE(outcome.compiled.constant_bytes, 1024 * 1024 * 9 * 2 / 15);
}

TEST(NvdlaConv, WindowsOfEveryForm) {
  expect_right_everywhere(
      one_conv({2, 3, 11, 13}, 20, {.size = {5, 3}, .stride = {2, 3}, .pads = {0, 2, 3, 1}}));
  expect_right_everywhere(one_conv({1, 68, 9, 9}, 33, {.dilation = {2, 3}}));
  expect_right_everywhere(one_conv({1, 5, 30}, 7, {.size = {4}, .stride = {2}}));
  // More padding than the filter spans.
  expect_right_everywhere(one_conv({1, 9, 4, 4}, 9, {.size = {1, 2}, .pads = {2, 3, 1, 4}}));
}

TEST(NvdlaConv, GroupsThatDoNotEndWithAtoms) {
  expect_right_everywhere(one_conv({1, 60, 6, 6}, 90, {}, 3));
  expect_right_everywhere(one_conv({1, 35, 5, 5}, 70, {.stride = {2}}, 35));
}

TEST(NvdlaConv, ALargeFirstLayerReadsAnImage) {
  const Model stem = one_conv({1, 1, 101, 99}, 3, {.size = {7, 9}, .stride = {2, 1}, .pads = {3, 2, 1, 5}});
  const Model tall = one_conv({1, 3, 700, 45}, 2, {.size = {4, 5}});
  for (const Setting& setting : {Setting{nv_full(), Numbers::Fp16},
                                 {nv_large(), Numbers::Calibrated},
                                 {nv_small(), Numbers::Asymmetric}}) {
    for (const Model& model : {stem, tall}) {
      const Outcome outcome = run_model(model, setting);
      ASSERT_TRUE(is_right(outcome)) << setting.name();
      EXPECT_EQ(outcome.loadable().inputs[0].pixel_format < nvdla::kFeatureFormat,
                setting.hardware.name != "nv_large");
    }
  }
}

TEST(NvdlaConv, SplitsByHeight) {
  const Outcome outcome =
      run_model(one_conv({1, 3, 150, 150}, 4, {.stride = {2}}), {nv_large(), Numbers::Asymmetric});
  ASSERT_TRUE(is_right(outcome));
  EXPECT_TRUE(mentions(outcome.said("nvdla-buffer"), "by height"));
  EXPECT_TRUE(mentions(outcome.said("nvdla-buffer"), "150 rows of 75 entries, or 22 banks"));
}

TEST(NvdlaConv, SplitsByWidthWhereThreeRowsDoNotFit) {
  const Outcome outcome =
      run_model(one_conv({1, 16, 3, 3000}, 2, {.stride = {1, 3}}), {nv_small(), Numbers::Symmetric});
  ASSERT_TRUE(is_right(outcome));
  EXPECT_TRUE(mentions(outcome.said("nvdla-buffer"), "by width"));
}

TEST(NvdlaConv, SplitsByChannelWhereOneGroupOfKernelsDoesNotFit) {
  const Model wide = [](Net& g) {
    return std::vector{g.stored(g.relu(g.linear(g.flatten(g.image({1, 512, 7, 7})), 37, g.weight_kind())))};
  };
  for (const Setting& setting : {Setting{nv_full(), Numbers::Fp16},
                                 {nv_large(), Numbers::Symmetric},
                                 {nv_small(), Numbers::Asymmetric}}) {
    const Outcome outcome = run_model(wide, setting);
    ASSERT_TRUE(is_right(outcome)) << setting.name();
    EXPECT_TRUE(mentions(outcome.said("nvdla-buffer"), "by channel"));
  }
}

TEST(NvdlaConv, SplitsByInputChannelWhereOneWindowDoesNotFit) {
  const Model atrous = one_conv({1, 900, 26, 26}, 35, {.size = {2}, .dilation = {24}, .pads = {0}});
  for (const Setting& setting : {Setting{nv_full(), Numbers::Fp16},
                                 {nv_large(), Numbers::Symmetric},
                                 {nv_small(), Numbers::Asymmetric}}) {
    const Outcome outcome = run_model(atrous, setting);
    ASSERT_TRUE(is_right(outcome)) << setting.name();
    EXPECT_TRUE(mentions(outcome.said("nvdla-buffer"), "by input channel"));
  }
}

TEST(NvdlaConv, AResultWithNoScaleLeavesInTwoDigits) {
  const Model model = [](Net& g) {
    const ValueId x = g.image({2, 40, 3, 3}), maps = g.relu(g.convolution(x, 35));
    return std::vector{g.linear(g.flatten(x), 10, g.weight_kind()), maps, g.flatten(maps)};
  };
  for (const Setting& setting :
       {Setting{nv_large(), Numbers::Symmetric}, {nv_small(), Numbers::Asymmetric}}) {
    const Outcome outcome = run_model(model, setting);
    ASSERT_TRUE(is_right(outcome)) << setting.name();
    EXPECT_EQ(outcome.loadable().outputs.at(3).name, "y0.low");
    EXPECT_LT(outcome.largest_error, 0.012) << "the input's and the weights' rounding come to 0.007";
  }
}

TEST(NvdlaConv, FullyConnectedAfterAFlatten) {
  expect_right_everywhere([](Net& g) {
    const ValueId x = g.stored(g.relu(g.convolution(g.image({3, 4, 5, 6}), 11)));
    return std::vector{g.stored(
        g.linear(g.stored(g.relu(g.linear(g.flatten(x), 40, g.weight_kind()))), 10, g.weight_kind()))};
  });
}

TEST(NvdlaConv, Transposed) {
  const std::vector<ConvSpec> specs{
      {10, {.size = {2}, .stride = {2}, .pads = {0}}},
      {35, {.size = {4}, .stride = {2}, .pads = {1}}},
      {6, {.size = {3, 1}, .stride = {3, 2}, .dilation = {2, 1}, .pads = {1, 0, -1, 0}}, 2},
      {6, {.size = {3}}, 6}};
  for (ConvSpec spec : specs) {
    expect_right_everywhere([&](Net& g) {
      spec.weights = g.weight_kind();
      return std::vector{g.stored(g.conv_transpose(g.image({1, 6, 5, 4}), spec))};
    });
  }
}

TEST(NvdlaConv, BiasNormActivationAndResidualAreOnePass) {
  const Model block = [](Net& g) {
    const ValueId x = g.image({1, 24, 6, 6});
    return std::vector{g.stored(g.relu(g.add(g.batch_norm(g.convolution(x, 24)), x)))};
  };
  for (const Setting& setting : every_setting()) {
    const Outcome outcome = run_model(block, setting);
    ASSERT_TRUE(is_right(outcome)) << setting.name();
    EXPECT_EQ(outcome.count_of(nvdla::Engine::Sdp), 1) << setting.name();
  }
}

TEST(NvdlaConv, ADeadChannelKeepsItsBiasAndSparesTheOthers) {
  const Model model = [](Net& g) {
    const ValueId x = g.image({1, 16, 5, 5}), weights = g.weights({8, 16, 1, 1}, 0, 1);
    for (float& weight : g.graph.constant(weights)->elements<float>().first(16)) weight *= 1e-9F;
    for (float& weight : g.graph.constant(weights)->elements<float>().last(16)) weight = 0;
    return std::vector{g.node(Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}}, {x, weights, g.random({8}, 0.5, 1)})};
  };
  EXPECT_TRUE(is_right(run_model(model, {nv_small(), Numbers::Calibrated})));
}

TEST(NvdlaConv, RefusalsGiveTheirNumbers) {
  const auto why = [](const Model& model, const Setting& setting) {
    return run_model(model, setting).refusal.value().why;
  };
  EXPECT_EQ(why(one_conv({1, 3, 32, 32}, 4, {.size = {16}, .stride = {16}, .pads = {0}}),
                {nv_full(), Numbers::Fp16}),
            "its stride along the height is 16, and CONV takes at most 8");
  EXPECT_EQ(why(one_conv({1, 3, 8, 8}, 4), {nv_small(), Numbers::Fp16}),
            "nv_small has only INT8, and \"x0\" has no scale");
  EXPECT_TRUE(mentions(why(one_conv({1, 3, 4, 4, 4}, 4), {nv_full(), Numbers::Fp16}), "has 5 axes"));
}

}  // namespace
}  // namespace pumice::test::dla_compiler
