#include "targets/nvdla/simulator/simulator.h"

#include <gtest/gtest.h>

#include <cstring>
#include <future>

#include "base/files.h"
#include "nvdla/hand_built.h"
#include "support/scratch.h"
#include "targets/nvdla/loadable/estimate.h"

namespace pumice::nvdla::samples {
namespace {

template <class Element>
std::vector<Element> first_results(const Loadable& loadable, const Hardware& hardware,
                                   std::vector<Element> input, std::size_t count) {
  const Bytes bytes = bytes_of(input), output = Simulator(loadable, hardware).run({&bytes, 1}).at(0);
  input.resize(count);
  std::memcpy(input.data(), output.data(), count * sizeof(Element));
  return input;
}

std::string fingerprint_of_outputs(const Hardware& hardware, unsigned seeds, const auto& make_sample) {
  std::string outputs;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Sample sample = make_sample(hardware, seed);
    outputs += Simulator(read_loadable(write_loadable(sample.loadable)), hardware)
                   .run({&sample.input, 1})
                   .at(0)
                   .text();
  }
  return fingerprint(outputs);
}

// These fingerprints are of what NVIDIA's runtime, firmware and C-model gave for the same files. So the
// samples cannot change unless that model is run again.
TEST(NvdlaSimulator, RandomLayersGiveTheBitsOfNvidiasModel) {
  EXPECT_EQ(fingerprint_of_outputs(nv_full(), 200, random_sample), "59b949b1ebf4a089da2446fbfecc6126");
  EXPECT_EQ(fingerprint_of_outputs(nv_large(), 200, random_sample), "07ec1945eaacf848605b8044c7eedd41");
  EXPECT_EQ(fingerprint_of_outputs(nv_small(), 200, random_sample), "14d5a7ff0dfaa4037ea43c2a2ae9d882");
}

TEST(NvdlaSimulator, RandomImageLayersGiveTheBitsOfNvidiasModel) {
  EXPECT_EQ(fingerprint_of_outputs(nv_full(), 60, random_image_sample), "60bcca73b593da68d5db506e7a23156f");
  EXPECT_EQ(fingerprint_of_outputs(nv_small(), 60, random_image_sample), "416ebe5ee186950b0068c4b46e7dd990");
  EXPECT_EQ(Simulator(random_image_sample(nv_large(), 0).loadable, nv_large()).doubts().at(0).kind,
            FaultKind::Hang);
}

TEST(NvdlaSimulator, IntegersRoundHalfAwayFromZeroAndSaturate) {
  Builder b(nv_small());
  Sdp sdp = b.sdp(b.input(8, 1, 1));
  sdp.out_cvt = {.scale = 3, .truncate = 1};
  b.output(b.add(sdp).dst);
  EXPECT_EQ(first_results<std::int8_t>(b.finish(), nv_small(), {1, -1, 3, -3, 2, 0, 100, -100}, 8),
            (std::vector<std::int8_t>{2, -2, 5, -5, 3, 0, 127, -128}));
}

TEST(NvdlaSimulator, AnInt8SumMayPassThirtyTwoBitsBeforeItsShift) {
  Builder b(nv_full());
  constexpr Field kElements = 8192 * 4 * 5;
  const Bytes lowest = bytes_of(std::vector<std::int8_t>(kElements, -128));
  Sdp sdp = b.sdp(b.add(b.conv(b.input(8192, 4, 5), 1, 4, 5, lowest, {.out_cvt = {.truncate = 16}})).dst);
  sdp.out_cvt.truncate = 10;
  b.output(b.add(sdp).dst);
  EXPECT_EQ(first_results(b.finish(), nv_full(), std::vector<std::int8_t>(kElements, -128), 1)[0],
            kElements * 128 * 128 >> 26);
}

TEST(NvdlaSimulator, AnFp16StepLosesSmallProductsBesideLargeOnesThatCancel) {
  const auto sum = [](float large) {
    Builder b(nv_full(), Precision::Fp16);
    const std::uint16_t small = float_to_half(1.0F / 64), big = float_to_half(large);
    const Bytes weights = bytes_of<std::uint16_t>({big, float_to_half(-large), small});
    b.output(b.add(b.sdp(b.add(b.conv(b.input(3, 1, 1), 1, 1, 1, weights)).dst)).dst);
    return half_to_float(first_results<std::uint16_t>(b.finish(), nv_full(), {big, big, small}, 1)[0]);
  };
  EXPECT_EQ(sum(1), 1.0F / 4096);
  EXPECT_EQ(sum(16384), 0);
}

TEST(NvdlaSimulator, HostTasksRunAfterTheCore) {
  Builder b(nv_full(), Precision::Fp16);
  Sdp relu = b.sdp(b.input(4, 1, 1));
  relu.x1 = {.enable = true, .act = Activation::Relu};
  const Cube squares = b.scratch(4, 1, 1), shares = b.scratch(4, 1, 1);
  b.loadable.tasks.emplace_back(HostTask{
      {{.kind = HostOperation::Kind::Power, .src = b.add(relu).dst, .dst = squares, .power = 2, .scale = 3},
       {.src = squares, .dst = shares}}});
  b.output(shares);
  const std::uint16_t two = float_to_half(2), half = float_to_half(0.5);
  EXPECT_EQ(first_results<std::uint16_t>(read_loadable(write_loadable(b.finish())), nv_full(),
                                         {two, float_to_half(-9), two, 0}, 4),
            (std::vector<std::uint16_t>{half, 0, half, 0}));
}

TEST(NvdlaSimulator, TheLinksDecideTheOrderAndNotTheArray) {
  Builder b(nv_small());
  Sdp doubled = b.sdp(b.input(8, 1, 1));
  doubled.out_cvt.scale = 2;
  b.output(b.add(b.pdp(doubled.dst, {})).dst);
  b.add(doubled);
  Loadable loadable = b.finish();
  std::vector<Operation>& operations = first_task(loadable).operations;
  operations[0].consumer(Engine::Sdp) = {};
  operations[1].consumer(Engine::Pdp) = {0, Event::Completed};
  std::swap(operations[0].dependency_count, operations[1].dependency_count);
  EXPECT_EQ(first_results<std::int8_t>(loadable, nv_small(), {21}, 1)[0], 42);
}

TEST(NvdlaSimulator, WeightsThatAreAnInputAreReadOnEachRun) {
  Builder b(nv_small());
  const Address weights = b.input(8, 1, 1).address;
  Cube data =
      packed_cube(nv_small(), Precision::Int8, 2, 1, 1, b.constant(bytes_of<std::int8_t>({3, 4})).address);
  Conv conv = b.conv(data, 1, 1, 1, Bytes(2));
  conv.weight.address = weights;
  b.output(b.add(b.sdp(b.add(conv).dst)).dst);
  const Simulator simulator(b.finish(), nv_small());
  for (const std::int8_t weight : {1, 5}) {
    const Bytes input = bytes_of<std::int8_t>({weight, 2});
    EXPECT_EQ(static_cast<int>(simulator.run({&input, 1})[0].data()[0]), 3 * weight + 8);
  }
}

Loadable wide_layer(const Hardware& hardware, Precision precision, const Bytes& weights) {
  Builder b(hardware, precision);
  Sdp sdp = b.sdp(b.add(b.conv(b.input(64, 30, 31), 140, 3, 3, weights)).dst);
  sdp.out_cvt.truncate = 10;
  b.output(b.add(b.pdp(b.add(sdp).dst, {.pool_width = 3, .pool_height = 3})).dst);
  return b.finish();
}

TEST(NvdlaSimulator, ThreadsAndConcurrentRunsChangeNoBit) {
  std::mt19937 random(1);
  std::vector<std::uint16_t> values(64 * 9 * 140);
  for (std::uint16_t& value : values) value = random() & 0xbbff;
  for (const Precision precision : {Precision::Int8, Precision::Fp16}) {
    const Bytes weights = bytes_of(values).slice(0, values.size() * element_bytes(precision));
    const Bytes input = weights.slice(0, 64 * 30 * 31 * element_bytes(precision));
    const Simulator simulator(wide_layer(nv_full(), precision, weights), nv_full());
    const auto run = [&](int threads) { return fingerprint(simulator.run({&input, 1}, threads)[0].text()); };
    std::future<std::string> other = std::async(std::launch::async, run, 5);
    const std::string alone = run(1);
    EXPECT_EQ(other.get(), alone);
    EXPECT_NE(fingerprint(simulator.run({})[0].text()), alone);
  }
}

TEST(NvdlaSimulator, RefusesInputsThatItHasNoRoomFor) {
  const Simulator simulator(random_sample(nv_small(), 0).loadable, nv_small());
  EXPECT_TRUE(test::fails_with([&] { simulator.run(std::vector<Bytes>(2)); }, "input-count"));
  EXPECT_TRUE(
      test::fails_with([&] { simulator.run(std::vector{Bytes(1 << 20)}); }, "input-size", {"\"in\""}));
}

TEST(NvdlaEstimate, AChainOfWiresTakesItsSlowestPart) {
  Loadable loadable = wide_layer(nv_large(), Precision::Int8, Bytes(64 * 9 * 140));
  const std::vector<Cycles> cycles = estimate_cycles(first_task(loadable), nv_large());
  // 28x29 pixels, nine taps and five groups of kernels.
  EXPECT_EQ(cycles[0].compute, 28 * 29 * 9 * 5);
  EXPECT_GE(cycles[0].total, cycles[0].compute);
  EXPECT_LT(cycles[0].total, cycles[0].compute + cycles[1].compute + cycles[0].memory);
  EXPECT_EQ(cycles[1].total, 0);
  EXPECT_EQ(estimate_cycles(loadable, nv_large()), cycles[0].total + cycles[2].total);

  Hardware starved = nv_large();
  starved.dram_gb_per_s = 0.5;
  EXPECT_EQ(estimate_cycles(first_task(loadable), starved)[0].memory, 2 * (64 * 30 * 31 + 64 * 9 * 140));
}

}  // namespace
}  // namespace pumice::nvdla::samples
