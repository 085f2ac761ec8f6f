// The grammar of `pumice`. Commands, flags and exit statuses are a contract: see docs/cli.md.
#include <CLI/CLI.hpp>

#include "base/errors.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "engine/engine_file.h"
#include "pumice/plugin.h"
#include "pumice/version.h"
#include "report/explanation.h"

namespace pumice::cli {
namespace {

/// Adds flags to one group of a command's help.
class FlagGroup {
 public:
  FlagGroup(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  template <class Value>
  CLI::Option* value(const char* flag, const char* form, Value& value, const char* help) {
    return command_.add_option(flag, value, help)->type_name(form)->group(heading_);
  }
  /// It takes one value each time, so that it never swallows MODEL.
  CLI::Option* repeated(const char* flag, const char* form, std::vector<std::string>& values,
                        const char* help) {
    return value(flag, form, values, help)->allow_extra_args(false);
  }
  template <class Number>
  void number(const char* flag, const char* form, Number& number, double min, double max, const char* help) {
    value(flag, form, number, help)->check([=](const std::string& text) {
      const double given = std::strtod(text.c_str(), nullptr);
      return given >= min && given <= max
                 ? ""
                 : fmt::format("{} is not a number from {} to {}", in_quotes(text), min, max);
    });
  }
  /// Each library is loaded as the flag is read, before any model is.
  void plugins() {
    const auto load = [](const std::vector<std::string>& paths) {
      std::for_each(paths.begin(), paths.end(), load_plugin);
    };
    command_.add_option_function<std::vector<std::string>>("--plugin", load, "A library of custom operators")
        ->type_name("FILE")
        ->allow_extra_args(false)
        ->group(heading_);
  }
  void flag(const char* flag, bool& is_set, const char* help) {
    command_.add_flag(flag, is_set, help)->group(heading_);
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

void add_build_flags(CLI::App& command, BuildFlags& flags) {
  FlagGroup build(command, "Building");
  build.value("--device", "DEVICE", flags.device,
              "auto (default: cuda if there is one, else cpu), cuda or cpu");
  build.value("--target", "sm_NN", flags.target,
              "The GPU to build for, sm_75 or later (default: this machine's)");
  build.value("--precision", "TYPE", flags.precision, "fp32 (default), tf32, fp16 or int8");
  build.repeated("--layer-precision", "PATTERN=TYPE", flags.layer_precisions,
                 "Another precision for the nodes that match; * is any text");
  build.value("--calib", "FILE", flags.calib, "A calibration cache, for int8");
  build.repeated("--data", "[NAME=]PATH", flags.data,
                 "Samples whose ranges make fp16 safe, or calibrate int8");
  build.value("--sparsity", "MODE", flags.sparsity,
              "2:4 kernels: auto (default: where faster), off, always, or force (prune first)");
  build.repeated("--shape", "NAME=1x3x224x224", flags.shapes, "The shape to tune an input for");
  build.repeated("--min-shape", "NAME=SHAPE", flags.min_shapes, "The smallest that it may be");
  build.repeated("--max-shape", "NAME=SHAPE", flags.max_shapes, "The largest that it may be");
  build.repeated("--value", "NAME=1,2|FILE", flags.values,
                 "Fix an input that decides a shape, an axis or a count");
  build.number("--threads", "N", flags.threads, 0, 4096, "CPU threads (default: one for each core)");
  build.flag("--no-tune", flags.no_tune, "Choose GPU kernels by the cost model, without timing them");
  build.number("--candidates", "N", flags.candidates, 1, 100000, "GPU kernels to time for each layer");
  build.value("--cache-dir", "DIR", flags.cache_dir,
              "For compiled kernels and timings (default: ~/.cache/pumice)");
  build.plugins();
  build.flag("--check-bounds", flags.check_bounds,
             "Put guard bytes around every buffer, and fail if one is written");
}

void add_image_flags(CLI::App& command, ImageFlags& flags) {
  FlagGroup image(command, "Images, as (pixel * scale - mean) / std");
  image.value("--preprocess", "imagenet", flags.preset,
              "Central 87.5%, with ImageNet's mean and std; other flags amend it");
  image.value("--fit", "HOW", flags.fit, "stretch (default), crop or letterbox");
  image.number("--crop-fraction", "F", flags.crop_fraction, 0.01, 1,
               "Crop, and keep this share of the short side");
  image.value("--interpolation", "HOW", flags.interpolation,
              "bilinear (default) or bicubic, both antialiased");
  image.value("--scale", "X", flags.scale, "Default: 1/255 for a float input, 1 for an integer one");
  image.value("--mean", "R,G,B", flags.mean, "Default: 0");
  image.value("--std", "R,G,B", flags.deviation, "Default: 1");
  image.flag("--bgr", flags.bgr, "The model takes blue first; --mean and --std are then in that order");
  image.value("--layout", "nchw|nhwc", flags.layout, "Default: as the input's shape shows");
}

template <class Command>
CLI::App& add_model_command(CLI::App& app, const char* name, const char* help, Command& command) {
  CLI::App& subcommand = *app.add_subcommand(name, help);
  subcommand.add_option("MODEL", command.build.model, "An ONNX file or an engine")->type_name("")->required();
  subcommand.callback([&command] { command.run(); });
  return subcommand;
}

void add_build(CLI::App& app, BuildCommand& build) {
  CLI::App& command = add_model_command(app, "build", "Compile a model into an engine", build);
  FlagGroup own(command, "Options");
  own.value("-o,--output", "ENGINE", build.output, "Where to write the engine")->required();
  own.flag("--strip", build.build.strip, "Leave the model out; the engine then cannot be rebuilt elsewhere");
  add_build_flags(command, build.build);
  add_image_flags(command, build.build.image);
}

void add_run(CLI::App& app, RunCommand& run) {
  CLI::App& command = add_model_command(app, "run", "Run a model once", run);
  FlagGroup own(command, "Options");
  own.repeated("-i,--input", "[NAME=]FILE", run.inputs,
               "A .npy, .pb, raw, JPEG or PNG file; several for one input make a batch");
  own.value("-o,--output-dir", "DIR", run.output_dir, "Write output_0.npy, output_1.npy, ... there");
  own.value("--labels", "FILE", run.labels, "Print the best classes; the file has a label on each line");
  own.number("--top", "N", run.top, 1, 1e6, "How many classes to print (default: 5)");
  own.number("--gpu", "N", run.build.gpu, 0, 1023, "Which GPU runs it (default: 0)");
  add_build_flags(command, run.build);
  add_image_flags(command, run.build.image);
}

void add_bench(CLI::App& app, BenchCommand& bench) {
  CLI::App& command = add_model_command(app, "bench", "Time a model", bench);
  FlagGroup own(command, "Options");
  own.value("--json", "FILE", bench.json, "Write the results there; - is standard output");
  own.flag("--layers", bench.timing.layers, "Also time each layer");
  own.repeated("-i,--input", "[NAME=]FILE", bench.inputs, "As for run (default: seeded random values)");
  own.number("--iterations", "N", bench.timing.iterations, 1, 1e7,
             "Runs to time (default: as many as --duration allows)");
  own.number("--duration", "SECONDS", bench.timing.duration_s, 0, 1e5, "How long to time for (default: 1)");
  own.number("--warmup", "MS", bench.timing.warmup_ms, 0, 1e7,
             "How long to run before timing (default: 200)");
  own.number("--gpu", "N", bench.build.gpu, 0, 1023, "Which GPU runs it (default: 0)");
  add_build_flags(command, bench.build);
  add_image_flags(command, bench.build.image);
}

void add_calibrate(CLI::App& app, CalibrateCommand& calibrate) {
  CLI::App& command =
      add_model_command(app, "calibrate", "Measure INT8 scales, and write a calibration cache", calibrate);
  BuildFlags& flags = calibrate.build;
  FlagGroup own(command, "Options");
  own.repeated("--data", "[NAME=]PATH", flags.data,
               "A folder of images or tensors, or one .npy of samples stacked on its first axis")
      ->required();
  own.value("-o,--output", "CACHE", calibrate.output, "Where to write it, in TensorRT's format")->required();
  own.value("--method", "METHOD", calibrate.method, "entropy (default), minmax, percentile or mse");
  own.number("--percentile", "P", calibrate.percentile, 1, 100,
             "The share of values that are not clipped (default: 99.99)");
  own.value("--device", "DEVICE", flags.device, "What runs the samples: auto (default), cuda or cpu");
  own.repeated("--shape", "NAME=SHAPE", flags.shapes,
               "The shape to run an input at, where the model leaves it open");
  own.repeated("--value", "NAME=1,2|FILE", flags.values,
               "Fix an input that decides a shape, an axis or a count");
  own.number("--threads", "N", flags.threads, 0, 4096, "CPU threads (default: one for each core)");
  own.value("--cache-dir", "DIR", flags.cache_dir, "For compiled kernels (default: ~/.cache/pumice)");
  own.plugins();
  add_image_flags(command, flags.image);
}

/// An ONNX file is built as MODEL is, and an engine stays as it is. `changes` then amends either.
BuildFlags flags_of_other(const BuildFlags& first, const std::string& model, const std::string& changes) {
  BuildFlags flags = is_engine_file(model) ? BuildFlags() : first;
  flags.model = model.empty() ? first.model : model;
  CLI::App parser;
  add_build_flags(parser, flags);
  parser.parse(changes);
  if (parser.count("--device") != 0 && parser.count("--target") == 0) flags.target.clear();
  if (parser.count("--target") != 0 && parser.count("--device") == 0) flags.device.clear();
  return flags;
}

void add_explain(CLI::App& app, ExplainCommand& explain) {
  CLI::App& command = add_model_command(app, "explain", "Say how each layer runs, and why", explain);
  FlagGroup own(command, "Options");
  CLI::Option* layer = own.value("--layer", "NAME", explain.layer,
                                 "Tell the whole story of the layer with this node or output");
  own.value("--json", "FILE", explain.json, "Write everything there; - is standard output");
  own.value("--html", "FILE", explain.html, "Write a page with the graph, the times and a roofline plot");
  const auto other = std::make_shared<std::pair<std::string, std::string>>();
  own.value("--vs", "OTHER", other->first, "Account for the difference in time from another model or engine")
      ->excludes(layer);
  own.value("--vs-flags", "'FLAGS'", other->second,
            "Build flags that differ for OTHER, which is MODEL unless given")
      ->excludes(layer);
  own.flag("--no-run", explain.no_run,
           "Measure nothing: use the cost model, or the times that an engine holds");
  own.repeated("-i,--input", "[NAME=]FILE", explain.inputs, "To measure on (default: seeded random values)");
  own.number("--gpu", "N", explain.build.gpu, 0, 1023, "Which GPU runs it (default: 0)");
  add_build_flags(command, explain.build);
  add_image_flags(command, explain.build.image);
  command.callback([&explain, other] {
    if (!other->first.empty() || !other->second.empty())
      explain.other = flags_of_other(explain.build, other->first, other->second);
    explain.run();
  });
}

[[noreturn]] void bad_usage(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> given = app.get_subcommands();
  if (!given.empty())
    bad_input("usage", printable(error.what()),
              fmt::format("see `pumice {} --help`", given.front()->get_name()));
  const std::vector<std::string> extra = app.remaining();
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  bad_input("usage", extra.empty() ? "no command was given" : in_quotes(extra.front()) + " is not a command",
            fmt::format("use one of {}; see `pumice --help`", join(names, ", ")));
}

void run_command_line(int argc, char** argv) {
  CLI::App app("Pumice compiles ONNX models into engines for NVIDIA GPUs and CPUs, and runs them.", "pumice");
  app.set_version_flag("--version", fmt::format("pumice {}", version()));
  app.require_subcommand(1);
  app.get_formatter()->column_width(34);
  BuildCommand build;
  add_build(app, build);
  RunCommand run;
  add_run(app, run);
  BenchCommand bench;
  add_bench(app, bench);
  ExplainCommand explain;
  add_explain(app, explain);
  CalibrateCommand calibrate;
  add_calibrate(app, calibrate);
  app.add_subcommand("rules", "List the rules that explain names")->callback([] {
    print_result(report::rules_markdown());
  });
  app.add_subcommand("devices", "List this machine's devices, and say why any is unavailable")
      ->callback(print_devices);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    bad_usage(app, error);
  }
}

}  // namespace
}  // namespace pumice::cli

int main(int argc, char** argv) {
  try {
    pumice::cli::run_command_line(argc, argv);
    return 0;
  } catch (...) {
    return pumice::cli::report_failure();
  }
}
