#include "compress/calibration.h"

#include <algorithm>
#include <cmath>

#include "compress/histogram.h"
#include "support/rewrites.h"
#include "support/shared_data.h"

namespace pumice::test {
namespace {

const std::string kCleanCache =
    "TRT-8600-EntropyCalibration2\ninput_1:0: 3c010a14\n(Unnamed Layer* 0) [Convolution]_output: 3f800000\n";

TensorNumbers parsed_cache(const std::string& text) { return parse_calibration_cache(text, "a.cache"); }

TEST(CalibrationCache, ReadsAndWritesScales) {
  const TensorNumbers scales = parsed_cache(kCleanCache);
  EXPECT_NEAR(scales.at("input_1:0"), 0.00787594, 1e-8);
  EXPECT_EQ(scales.at("(Unnamed Layer* 0) [Convolution]_output"), 1);
  EXPECT_EQ(parsed_cache(calibration_cache_text({.scales = scales})), scales);
}

TEST(CalibrationCache, ReadsItAsPeopleSaveIt) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : kCleanCache) utf16 += {letter, '\0'};
  for (const std::string& text :
       {utf16, "\xef\xbb\xbf" + kCleanCache, kCleanCache.substr(0, kCleanCache.size() - 1),
        kCleanCache + "dead: 7f800000\ninput_1:0: 3c010a14\n",
        std::string("\r\n1\r\n\r\ninput_1:0:\t3C010A14 \r\n(Unnamed Layer* 0) "
                    "[Convolution]_output:0x3F800000\r\n \r\n")})
    EXPECT_EQ(parsed_cache(text), parsed_cache(kCleanCache)) << text;
}

TEST(CalibrationCache, NamesWhatIsWrong) {
  const auto fault = [](const std::string& text) { return error_of([&] { parsed_cache(text); }); };
  EXPECT_TRUE(contains(fault(""), "holds no scale"));
  EXPECT_TRUE(contains(fault("{\"x\": 1}"), "not with a header"));
  EXPECT_TRUE(contains(fault(kCleanCache + "y: 3c01"), "line 4, \"y: 3c01\", is cut short"));
  EXPECT_TRUE(contains(fault(kCleanCache + "y: 0.00787\n"), "8 hex digits"));
  EXPECT_TRUE(contains(fault(kCleanCache + "y: bf800000\n"), "gives the scale -1"));
  EXPECT_TRUE(contains(fault(kCleanCache + "input_1:0: 3f800000\n"), "a second, different scale"));
}

TEST(CalibrationCache, ReadsRealOnes) {
  SKIP_WITHOUT_SHARED("data/trt/calibration");
  // Each has a line for its header, and GNMT's has three infinite scales.
  const std::map<std::string, std::size_t> counts{
      {"trt10-entropy2-plugin", 3}, {"trt5-entropy2-resnet", 131}, {"trt6-entropy2-mobilenet", 86},
      {"trt6-minmax-gnmt", 50},     {"trt7-entropy2-frcnn", 69},   {"trt8-entropy2-yolov5", 197}};
  for (const auto& [name, count] : counts)
    EXPECT_EQ(read_calibration_cache(shared_path("data/trt/calibration/" + name + ".cache")).size(), count)
        << name;
}

TEST(Histogram, EachMethodTreatsAnOutlierInItsOwnWay) {
  // Exponential with mean 1, which reaches 13.9, and one value of 100.
  std::vector<float> values{100};
  for (int i = 1; i < 1 << 20; ++i) values.push_back(-std::log(static_cast<float>(i) / (1 << 20)));
  Histogram histogram(largest_magnitude(values));
  histogram.add(values);
  EXPECT_EQ(histogram.range({CalibrationMethod::MinMax}), 100);
  EXPECT_NEAR(histogram.range({CalibrationMethod::Percentile, 99.9}), std::log(1000), 0.06);
  EXPECT_NEAR(histogram.range({CalibrationMethod::Entropy}), 12, 4);
  EXPECT_NEAR(histogram.range({CalibrationMethod::Mse}), 16, 6);
}

TEST(Histogram, ClipsNothingOfAnEvenSpread) {
  const Tensor values = random_tensor({100000});
  Histogram histogram(1);
  histogram.add(values.elements<float>());
  for (const auto method :
       {CalibrationMethod::Entropy, CalibrationMethod::Percentile, CalibrationMethod::Mse})
    EXPECT_GT(histogram.range({method}), 0.99) << name_of(method);
}

TEST(Histogram, EntropyDoesNotClipToAPlainBackground) {
  std::vector<float> image(10000, 0.08F);
  std::fill_n(image.begin(), 50, 1);
  Histogram histogram(1);
  histogram.add(image);
  EXPECT_EQ(histogram.range({CalibrationMethod::Entropy}), 1);
}

/// Boxes and scores from one convolution, and a tensor that is always zero.
ModelSource detector_source(std::int64_t batch) {
  const auto import = [](const BuildOptions& options) {
    GraphBuilder g;
    const ValueId y = g.conv(g.input(to_shape(options.shapes.at("x0"))));
    const ValueId scores = g.op(ScalarOp::Sigmoid, {y}), joined = g.concat({g.mul(y, g.scalar(500)), scores});
    return g.finish({g.transpose(joined, {1, 0, 2, 3}), g.relu(g.op(ScalarOp::Neg, {scores}))});
  };
  return {import, {{"x0", batch}}};
}

Samples growing_samples(bool reversed) {
  return {7, [reversed](std::int64_t index) {
            const auto number = static_cast<double>(reversed ? 7 - index : index + 1);
            return NamedTensors{{"x0", random_tensor(DataType::Float32, {1, 4, 16, 16},
                                                     static_cast<std::uint64_t>(number), -number, number)}};
          }};
}

TEST(Calibrate, DependsNeitherOnOrderNorOnTheBatch) {
  for (const auto method : {CalibrationMethod::Entropy, CalibrationMethod::Percentile}) {
    const auto scales = [&](std::int64_t batch, bool reversed) {
      return calibrate(detector_source(batch), growing_samples(reversed), {method, 90},
                       {.device = Device::Cpu})
          .scales;
    };
    EXPECT_EQ(scales(1, false), scales(1, true));
    EXPECT_EQ(scales(4, false), scales(4, true));
    EXPECT_EQ(scales(4, false).at("x0"), scales(1, false).at("x0"));
  }
}

TEST(Calibrate, LeavesMixedAndEmptyRangesWithoutAScale) {
  std::string notices;
  std::int64_t steps = 0;
  const BuildOptions build{
      .device = Device::Cpu,
      .progress = [&](std::string_view, std::int64_t done, std::int64_t) { steps = done; },
      .notice = [&](std::string_view message) { notices += message; }};
  const TensorNumbers scales =
      calibrate(detector_source(1), growing_samples(false), {CalibrationMethod::MinMax}, build).scales;
  EXPECT_NEAR(scales.at("x0") * 127, 7, 0.02);
  for (const char* name : {"concat1_out", "transpose1_out", "y0", "relu1_out"})
    EXPECT_FALSE(scales.contains(name)) << name;
  EXPECT_TRUE(contains(notices, "\"concat1_out\" stays in floating point"));
  EXPECT_TRUE(contains(notices, "always zero"));
  EXPECT_EQ(steps, 7);
}

TEST(Calibrate, LeavesATensorInFloatWhereALayerReadsItsDetail) {
  for (const double offset : {0, 400}) {
    const auto import = [offset](const BuildOptions& options) {
      GraphBuilder g;
      const ValueId shifted = g.add(g.input(to_shape(options.shapes.at("x0"))), g.scalar(offset));
      return g.finish({g.conv(g.max_pool(shifted, {.size = {1}}), {.window = {.size = {1}}})});
    };
    const Calibration result = calibrate({import}, growing_samples(false), {}, {.device = Device::Cpu});
    for (const char* name : {"add1_out", "pool1_out"})
      EXPECT_EQ(result.scales.contains(name), offset == 0) << name;
    ASSERT_EQ(result.decisions.size(), offset == 0 ? 0 : 1);
    for (const Decision& decision : result.decisions)
      EXPECT_TRUE(contains(decision.why, "to the output of \"conv1\""));
  }
}

TEST(Calibrate, RefusesNoSamplesAndABadPercentile) {
  EXPECT_TRUE(contains(error_of([] { measure_ranges(detector_source(1), {}, {}); }), "data-empty"));
  EXPECT_TRUE(contains(
      error_of([] { calibrate(detector_source(1), growing_samples(false), {.percentile = 101}, {}); }),
      "percentile is 101"));
}

}  // namespace
}  // namespace pumice::test
