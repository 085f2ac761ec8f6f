// Checks and times a few built-in networks on this machine.
#include <cmath>

#include "api/building.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/pumice/built_in_networks.h"
#include "cli/pumice/commands.h"
#include "cli/terminal.h"
#include "compress/calibration.h"
#include "pumice/devices.h"
#include "pumice/version.h"
#include "report/benchmark.h"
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

struct SelfTestCommand {
  Request request;
  report::BenchmarkOptions timing{.duration_s = 0.3, .warmup_ms = 100};

  /// Gives the cells of its row after the first two, and whether it passed.
  std::pair<std::vector<std::string>, bool> try_one(const Trial& trial, BuildOptions options) const {
    const onnx::ModelFile model = built_in_network(trial.network);
    const BuildOptions on_cpu{.device = Device::Cpu, .threads = options.threads};
    const Engine plain = build_engine(model, on_cpu, {});
    const std::vector<Tensor> inputs = report::seeded_inputs(plain);
    options.precision = trial.precision;
    if (trial.precision == Precision::Int8) {
      const Samples samples{1, [&](std::int64_t) {
                              return NamedTensors{{plain.inputs()[0].name, inputs[0]}};
                            }};
      options.calib = calibrate(source_of(model), samples, {CalibrationMethod::MinMax}, on_cpu).scales;
    }
    if (trial.network == BuiltInNetwork::SparseResidual) options.sparsity = Sparsity::Always;
    const Engine engine = build_engine(model, options, {.gpu = options.gpu});
    const double error =
        relative_error(engine.create_context().run(inputs)[0], plain.create_context().run(inputs)[0]);
    const report::Benchmark times = report::run_benchmark(engine, inputs, timing);
    const auto median = [](const std::vector<double>& ms) { return report::time_text(median_of(ms)); };
    const bool is_right = error <= trial.tolerance;
    return {{fmt::format("{:.1e}", error), fmt::format("{:.1e}", trial.tolerance), median(times.compute_ms),
             median(times.pinned_latency_ms.empty() ? times.latency_ms : times.pinned_latency_ms),
             is_right ? "right" : "WRONG"},
            is_right};
  }

  void run() const {
    BuildOptions options = request.options;
    options.progress = show_progress;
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
        const auto [cells, is_right] = try_one(trial, options);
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
    print_result(text + fmt::format("{} builds on {}, against the CPU in FP32; times are measured medians\n",
                                    rows.size(), name_of(options.device)));
    if (failures > 0) throw FailedCheck();
  }
};

}  // namespace

void add_self_test(CLI::App& app) {
  const auto test = std::make_shared<SelfTestCommand>();
  CLI::App& command =
      add_command(app, "self-test", "Check and time a few built-in networks on this machine's GPU",
                  [test] { test->run(); });
  FlagGroup own(command, "Options");
  own.option("device", test->request, "cuda (default) or cpu");
  for (const char* name : {"gpu", "tune", "nvrtc", "cache_dir", "threads"}) own.option(name, test->request);
  own.number("--iterations", "N", test->timing.iterations, 1, 1e7,
             "Runs to time (default: as many as fit in 0.3 s)");
}

}  // namespace pumice::cli
