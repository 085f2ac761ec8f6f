#include "cli/self_test.h"

#include <cmath>

#include "api/building.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/built_in_networks.h"
#include "compress/calibration.h"
#include "frontend/benchmark.h"
#include "pumice/devices.h"
#include "pumice/version.h"
#include "report/table.h"
#include "runtime/program.h"

namespace pumice::cli {
namespace {

struct Trial {
  BuiltInNetwork network;
  Precision precision;
  /// Several times what rounding makes of the network, and far below what a wrong kernel does.
  double tolerance;
};
constexpr Trial kTrials[] = {
    {BuiltInNetwork::Residual, Precision::Fp32, 1e-4},
    {BuiltInNetwork::Residual, Precision::Fp16, 0.01},
    {BuiltInNetwork::Residual, Precision::Int8, 0.15},
    {BuiltInNetwork::SparseResidual, Precision::Int8, 0.15},
    {BuiltInNetwork::Depthwise, Precision::Fp16, 0.01},
    {BuiltInNetwork::Detector, Precision::Fp16, 0.01},
    {BuiltInNetwork::Transformer, Precision::Fp16, 0.01},
};

double relative_error(const Tensor& actual, const Tensor& expected) {
  const std::vector<float> got = to_floats(actual), wanted = to_floats(expected);
  double difference = 0, size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    difference += std::pow(got.at(i) - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(difference / size);
}

/// Gives the cells of its row after the first two, and whether it passed.
std::pair<std::vector<std::string>, bool> try_one(const Trial& trial, BuildOptions options, int iterations) {
  const onnx::ModelFile model = built_in_network(trial.network);
  const BuildOptions on_cpu{.device = Device::Cpu, .threads = options.threads};
  const Engine plain = build_engine(model, on_cpu, {});
  const std::vector<Tensor> inputs = seeded_inputs(plain);
  options.precision = trial.precision;
  if (trial.precision == Precision::Int8) {
    const Samples samples{1, [&](std::int64_t) { return NamedTensors{{plain.inputs()[0].name, inputs[0]}}; }};
    options.calib = calibrate(source_of(model), samples, {CalibrationMethod::MinMax}, on_cpu).scales;
  }
  if (trial.network == BuiltInNetwork::SparseResidual) options.sparsity = Sparsity::Always;
  const Engine engine = build_engine(model, options, {.gpu = options.gpu});
  const double error =
      relative_error(engine.create_context().run(inputs)[0], plain.create_context().run(inputs)[0]);
  const report::Benchmark times =
      run_benchmark(engine, inputs, {.iterations = iterations, .duration_s = 0.3, .warmup_ms = 100});
  const auto median = [](const std::vector<double>& ms) { return report::time_text(median_of(ms)); };
  const bool is_right = error <= trial.tolerance;
  return {{fmt::format("{:.1e}", error), fmt::format("{:.1e}", trial.tolerance), median(times.compute_ms),
           median(times.pinned_latency_ms.empty() ? times.latency_ms : times.pinned_latency_ms),
           is_right ? "right" : "WRONG"},
          is_right};
}

}  // namespace

SelfTestReport self_test(BuildOptions options, int iterations) {
  // Checking the CPU against itself is of use only to someone who asks for it.
  if (options.device == Device::Auto) options.device = Device::Cuda;
  if (options.device == Device::Dla)
    bad_input("usage", "a DLA can only be simulated", "use --device cuda or cpu");
  std::string text = fmt::format("Pumice {}\n", version());
  for (const DeviceInfo& device : list_devices())
    if (device.name == "cpu" || device.name == fmt::format("cuda:{}", options.gpu))
      text += fmt::format("{}: {}\n", device.name, device.description);
  if (options.device == Device::Cuda)
    text += fmt::format("nvrtc: {}\n",
                        options.nvrtc.empty() ? cuda::compiler_status().description : options.nvrtc);

  std::vector<std::vector<std::string>> rows;
  std::string errors;
  int failures = 0;
  for (const Trial& trial : kTrials) {
    rows.push_back({std::string(network_name(trial.network)), std::string(name_of(trial.precision))});
    try {
      const auto [cells, is_right] = try_one(trial, options, iterations);
      rows.back().insert(rows.back().end(), cells.begin(), cells.end());
      failures += is_right ? 0 : 1;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::DeviceUnavailable) throw;
      errors += fmt::format("{} in {}: {}\n", rows.back()[0], rows.back()[1], error.what());
      rows.back().insert(rows.back().end(), {"", "", "", "", "FAILED"});
      ++failures;
    }
  }
  using enum report::Align;
  text += '\n' + report::table_text({{"network"},
                                     {"type"},
                                     {"error", Right},
                                     {"allowed", Right},
                                     {"on the device", Right},
                                     {"host to host", Right},
                                     {"verdict"}},
                                    rows);
  text += '\n' + errors + (failures == 0 ? "PASSED: " : fmt::format("FAILED: {} of ", failures));
  text += fmt::format("{} builds on {}, against the CPU in FP32; times are measured medians\n", rows.size(),
                      name_of(options.device));
  return {text, failures == 0};
}

}  // namespace pumice::cli
