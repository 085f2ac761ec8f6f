// pumice-trtexec: takes trtexec's command lines. See docs/trtexec.md.
#include <algorithm>
#include <cstdio>

#include "base/errors.h"
#include "base/files.h"
#include "base/source_files.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "cli/trtexec/dla.h"
#include "cli/trtexec/flag_table.h"
#include "cli/trtexec/io_formats.h"
#include "cli/trtexec/log.h"
#include "cli/trtexec/reports.h"
#include "cli/trtexec/shapes.h"
#include "compress/calibration.h"
#include "io/input_file.h"
#include "io/seeded_input.h"
#include "passes/precision/precision.h"
#include "pumice/devices.h"
#include "pumice/version.h"
#include "runtime/engine_state.h"

namespace pumice::trtexec {
namespace {

void check_arguments(const Arguments& arguments) {
  if (arguments.has("onnx") == arguments.has("loadEngine"))
    bad_input("usage", "exactly one model is needed", "give --onnx=FILE or --loadEngine=FILE");
  std::vector<std::string> outputs;
  for (const char* flag : {"saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"})
    outputs.push_back(arguments.text(flag));
  check_outputs(outputs);
  check_timing_flags(arguments);
  // These are read only after the engine has been saved.
  for (const auto& [name, file] : arguments.pairs("loadInputs")) SourceScope::add(file, "input");
}

/// The GPU that was asked for, or else the CPU.
DeviceInfo choose_device(const Arguments& arguments) {
  const std::vector<DeviceInfo> devices = list_devices();
  const std::string wanted = fmt::format("cuda:{:g}", arguments.number("device", 0));
  for (const DeviceInfo& device : devices) {
    if (device.name == wanted && device.available) return device;
  }
  if (wanted != "cuda:0") bad_input("no-gpu", "there is no GPU " + wanted, "`pumice devices` lists them");
  warn(fmt::format("There is no GPU ({}), so {} runs on the CPU.", devices.at(1).description,
                   arguments.has("useDLACore") ? "what falls back" : "this"));
  return devices.front();
}

std::string precision_flag(const Arguments& arguments, Device device) {
  if (arguments.has("int8") || arguments.has("best")) return "int8";
  // A model's own FP8 Q/DQ nodes hold in any precision.
  if (arguments.has("fp8") && arguments.has("calib")) return "fp8";
  if (arguments.has("fp16") || arguments.has("useDLACore")) return "fp16";
  if (arguments.has("bf16")) return "bf16";
  return device == Device::Cuda && !arguments.has("noTF32") ? "tf32" : "fp32";
}

std::string sparsity_flag(const Arguments& arguments) {
  std::string mode = arguments.text("sparsity");
  if (!arguments.has("sparsity") || mode == "disable") return "off";
  if (mode == "enable") return "auto";
  if (mode == "force") return mode;
  bad_input("usage", "--sparsity cannot be " + in_quotes(mode), "use disable, enable or force");
}

std::vector<std::string> layer_precision_flags(const Arguments& arguments) {
  const std::string constraints = arguments.text("precisionConstraints");
  // A DLA implies "prefer".
  if (constraints != "prefer" && constraints != "obey" && !arguments.has("useDLACore")) {
    if (arguments.has("layerPrecisions"))
      warn("--layerPrecisions has no effect without --precisionConstraints=prefer or obey.");
    return {};
  }
  auto pairs = arguments.pairs("layerPrecisions");
  // Integer layers keep their types anyway.
  std::erase_if(pairs, [](const auto& pair) { return pair.second == "int32"; });
  return layer_rules(pairs);
}

bool is_dla_engine(const std::string& path) {
  return is_engine_file(path) && read_engine_file(path).options.device == Device::Dla;
}

cli::BuildFlags build_flags(const Arguments& arguments, Device device) {
  cli::BuildFlags flags;
  flags.model = arguments.text(arguments.has("onnx") ? "onnx" : "loadEngine");
  flags.plugins = arguments.plugins();
  flags.set("gpu", fmt::format("{:g}", arguments.number("device", 0)), "--device");
  if (!arguments.has("onnx")) {
    // An engine for a DLA finds its own stand-in for the GPU.
    if (device == Device::Cpu && !is_dla_engine(flags.model)) flags.set("device", "cpu");
    return flags;
  }
  flags.set("device", std::string(name_of(device)));
  add_dla_flags(arguments, flags);
  add_io_formats(arguments, flags);
  flags.set("precision", precision_flag(arguments, device));
  flags.set("sparsity", sparsity_flag(arguments));
  for (const std::string& rule : layer_precision_flags(arguments))
    flags.set("layer_precisions", rule, "--layerPrecisions");
  if (takes_scales(flags.options.precision)) flags.calib = arguments.text("calib");
  const double level = std::min(arguments.number("builderOptimizationLevel", 3), 5.0);
  if (level == 0) flags.set("tune", "false");
  flags.set("candidates",
            std::to_string(std::max(1, (flags.options.candidates << static_cast<int>(level)) / 8)));
  return flags;
}

bool has_quantized_values(const Graph& graph) {
  for (int id = 0; id < graph.value_count(); ++id) {
    if (graph.type(static_cast<ValueId>(id)).quantization) return true;
  }
  return false;
}

void invent_scales_for_timing(cli::Model& model) {
  BuildOptions& options = model.options();
  if (options.precision != Precision::Int8 || !options.calib.empty()) return;
  const Graph graph = onnx::import_model(model.onnx(), options);
  if (has_quantized_values(graph)) return;
  NamedTensors sample;
  for (const ValueId id : graph.inputs()) {
    Ints shape;
    for (const Dim& size : graph.type(id).shape) shape.push_back(size.optimum(graph.symbols));
    sample[graph.value(id).name] = io::seeded_input(graph.type(id).element, shape, sample.size());
  }
  const Samples samples{1, [&](std::int64_t) { return sample; }};
  options.calib = calibrate(source_of(model.onnx()), samples, {CalibrationMethod::MinMax}, options).scales;
  options.made_up_scales = true;
}

void log_options(const cli::BuildFlags& flags, const Arguments& arguments, const DeviceInfo& device) {
  info(fmt::format("=== Model Options ===\nFormat: {}\nModel: {}", arguments.has("onnx") ? "ONNX" : "*",
                   arguments.text("onnx")));
  info(fmt::format(
      "=== Build Options ===\nPrecision: {}\nCalibration: {}\nSparsity: {}\nSave engine: {}\nLoad engine: {}",
      flags.has("precision") ? name_of(flags.options.precision) : "", flags.calib,
      flags.has("sparsity") ? name_of(flags.options.sparsity) : "", arguments.text("saveEngine"),
      arguments.text("loadEngine")));
  info(fmt::format("=== System Options ===\nDevice: {}\nDLACore: {}", flags.options.gpu,
                   arguments.text("useDLACore")));
  info(fmt::format(
      "=== Inference Options ===\nIterations: {:g}\nDuration: {:g}s (+ {:g}ms warm up)\nData transfers: {}",
      arguments.number("iterations", 10), arguments.number("duration", 3, -1),
      arguments.number("warmUp", 200), arguments.has("noDataTransfers") ? "Disabled" : "Enabled"));
  info(fmt::format("=== Reporting Options ===\nAverages: {:g} inferences\n ",
                   arguments.number("avgRuns", 10, 1)));
  info(fmt::format("=== Device Information ===\nSelected Device: {}\nPumice version: {}\n ",
                   device.description, version()));
}

void log_plan_version(const cli::Model& model) {
  if (!model.is_engine())
    bad_input("usage", "--getPlanVersionOnly needs an engine", "give it with --loadEngine=FILE");
  info("Plan was created with Pumice version " + printable(model.engine_file()->written_by));
}

Engine obtain_engine(cli::Model& model, const Arguments& arguments) {
  const Stopwatch watch;
  model.options().notice = warn;
  if (!model.is_engine()) {
    set_memory_pools(arguments, model.options());
    set_build_shapes(model, arguments);
    invent_scales_for_timing(model);
  }
  Engine engine = model.ready();
  if (engine.build_options().made_up_scales)
    warn(
        "--int8 was given with no --calib for a model with no Q/DQ nodes, so the engine's scales come from "
        "random input. It is good for timing only, and `pumice run` and the APIs refuse it.");
  if (model.is_engine()) check_dla_core(arguments, engine);
  info(
      fmt::format("Engine {} in {:g} sec.", model.is_engine() ? "deserialized" : "built", watch.ms() / 1000));
  if (arguments.has("saveEngine")) {
    const cli::HeldInterrupts held;
    engine.save(arguments.text("saveEngine"));
  }
  return engine;
}

std::vector<Tensor> make_inputs(const Engine& engine, const GivenShapes& asked, const cli::Model& model,
                                const Arguments& arguments) {
  auto [shapes, given] = asked;
  const auto files = arguments.for_names("loadInputs", input_names(model));
  for (const TensorInfo& input : engine.inputs()) {
    if (!files.contains(input.name)) {
      if (!given.contains(input.name)) info("Using random values for input " + printable(input.name));
      continue;
    }
    info(
        fmt::format("Using values loaded from {} for input {}", files.at(input.name), printable(input.name)));
    const io::InputSlot slot{input.name, input.type,
                             shapes.contains(input.name) ? shapes.at(input.name) : input.shape};
    given[input.name] = io::read_input_file(files.at(input.name), slot, {});
  }
  return complete_inputs(engine, given, shapes);
}

void run_inference(const Engine& engine, const std::vector<Tensor>& inputs, const Arguments& arguments) {
  Context context = engine.create_timing_context();
  const std::vector<Tensor> outputs = context.run(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    info("Input binding for " + binding_text(engine.inputs()[i].name, inputs[i]) + " is created.");
  for (std::size_t i = 0; i < outputs.size(); ++i)
    info("Output binding for " + binding_text(engine.outputs()[i].name, outputs[i]) + " is created.");
  info("Starting inference");
  const Trace trace = engine.device() == Device::Dla ? estimate_queries(engine, arguments)
                                                     : time_queries(engine, inputs, arguments);
  log_performance(trace, arguments);
  report_times(trace, arguments);
  report_outputs(engine, inputs, outputs, arguments);
  report_profile(engine, context, arguments);
}

void run_arguments(const Arguments& arguments) {
  if (arguments.has("help")) return cli::print_result(usage_text());
  const SourceScope scope;
  check_arguments(arguments);
  for (const std::string& library : arguments.plugins())
    info("Loading supplied plugin library: " + printable(library));
  const DeviceInfo device = choose_device(arguments);
  const cli::BuildFlags flags = build_flags(arguments, device.device);
  log_options(flags, arguments, device);
  cli::Model model(flags);
  if (arguments.has("getPlanVersionOnly")) return log_plan_version(model);
  const Engine whole = obtain_engine(model, arguments), engine = used_profile(whole, arguments);
  if (arguments.has("timeDeserialize")) return;
  if (arguments.has("dumpOptimizationProfile")) log_profiles(whole);
  report_layers(engine, arguments);
  if (arguments.has("buildOnly") || arguments.has("skipInference")) return info("Skipped inference phase.");
  const GivenShapes asked = run_shapes(model, arguments);
  // An engine whose shapes are open has a plan of its own for these.
  const Engine timed = profile_for(engine, {}, asked.shapes);
  run_inference(timed, make_inputs(timed, asked, model, arguments), arguments);
}

int run_with_verdict(const std::vector<std::string>& words) {
  const auto announce = [&](std::string_view state) {
    std::puts(fmt::format("&&&& {} TensorRT.trtexec [Pumice v{}] # {}", state, version(),
                          printable(join(words, " ")))
                  .c_str());
    std::fflush(stdout);
  };
  announce("RUNNING");
  try {
    run_arguments(Arguments(std::span(words).subspan(1)));
  } catch (const std::exception& error) {
    write_log(Severity::Error, error.what());
    announce("FAILED");
    return 1;
  }
  announce("PASSED");
  return 0;
}

}  // namespace
}  // namespace pumice::trtexec

int main(int argc, char** argv) { return pumice::trtexec::run_with_verdict({argv, argv + argc}); }
