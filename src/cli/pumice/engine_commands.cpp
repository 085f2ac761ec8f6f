// The flags of the commands that build, run and explain engines.
#include "cli/commands.h"
#include "cli/pumice/commands.h"
#include "engine/engine_file.h"

namespace pumice::cli {
namespace {

/// An ONNX file is built as MODEL is, and an engine stays as it is. `changes` then amends either.
BuildFlags flags_of_other(const BuildFlags& first, const std::string& model, const std::string& changes) {
  BuildFlags flags = is_engine_file(model) ? BuildFlags() : first;
  flags.model = model.empty() ? first.model : model;
  amend_build_flags(flags, changes);
  return flags;
}

}  // namespace

void add_build(CLI::App& app) {
  const auto build = std::make_shared<BuildCommand>();
  CLI::App& command = add_model_command(app, "build", "Compile a model into an engine", build);
  FlagGroup own(command, "Options");
  own.value("-o,--output", "ENGINE", build->output, "Where to write the engine").required();
  own.option("strip", build->build);
  own.value("--loadable-dir", "DIR", build->loadable_dir,
            "For an open NVDLA, also write subgraph_0.nvdla, ... there");
  own.option("gpu", build->build, "Which GPU to build for (default: 0)");
  add_build_flags(command, build->build);
  add_image_flags(command, build->build);
}

void add_run(CLI::App& app) {
  const auto run = std::make_shared<RunCommand>();
  CLI::App& command = add_model_command(app, "run", "Run a model once", run);
  FlagGroup own(command, "Options");
  own.repeated("-i,--input", "[NAME=]FILE", run->inputs,
               "A .npy, .pb or .raw file, or a picture; several for one input make a batch");
  own.value("-o,--output-dir", "DIR", run->output_dir, "Write output_0.npy, output_1.npy, ... there");
  own.value("--labels", "FILE", run->labels, "Print the best classes; the file has a label on each line");
  own.number("--top", "N", run->top, 1, 1e6, "How many classes to print (default: 5)");
  own.value("--draw", "OUT.png", run->draw, "Draw a wrapped detector's boxes on its input picture");
  own.option("seed", run->build);
  own.option("gpu", run->build);
  add_build_flags(command, run->build);
  add_image_flags(command, run->build);
}

void add_bench(CLI::App& app) {
  const auto bench = std::make_shared<BenchCommand>();
  CLI::App& command = add_model_command(app, "bench", "Time a model", bench);
  FlagGroup own(command, "Options");
  own.value("--json", "FILE", bench->json, "Write the results there; - is standard output");
  own.flag("--layers", bench->timing.layers, "Also time each layer");
  own.repeated("-i,--input", "[NAME=]FILE", bench->inputs, "As for run (default: seeded random values)");
  own.number("--iterations", "N", bench->timing.iterations, 1, 1e7,
             "Runs to time (default: as many as --duration allows)");
  own.number("--duration", "SECONDS", bench->timing.duration_s, 0, 1e5, "How long to time for (default: 1)");
  own.number("--warmup", "MS", bench->timing.warmup_ms, 0, 1e7,
             "How long to run before timing (default: 200)");
  own.option("gpu", bench->build);
  add_build_flags(command, bench->build);
  add_image_flags(command, bench->build);
}

void add_calibrate(CLI::App& app) {
  const auto calibrate = std::make_shared<CalibrateCommand>();
  CLI::App& command = add_model_command(
      app, "calibrate", "Measure INT8 or FP8 scales, and write a calibration cache", calibrate);
  BuildFlags& flags = calibrate->build;
  FlagGroup own(command, "Options");
  own.repeated("--data", "[NAME=]PATH", flags.data,
               "A folder of images or tensors, or one .npy of samples stacked on its first axis")
      .required();
  own.value("-o,--output", "CACHE", calibrate->output, "Where to write it, in TensorRT's format").required();
  own.value("--method", "METHOD", calibrate->method,
            "auto (default: by measured error), entropy, minmax, percentile or mse");
  own.number("--percentile", "P", calibrate->percentile, 1, 100,
             "The share of values that are not clipped (default: 99.99)");
  own.option("precision", flags, "What it is for: int8 (default) or fp8");
  own.option(
      "target", flags,
      "The DLA that it is for. nv_large and nv_small have only INT8, so noisy tensors keep their scales");
  own.option("device", flags, "What runs the samples: auto (default), cuda or cpu");
  own.option("shapes", flags, "The shape to run an input at, where the model leaves it open");
  own.option("min_shapes", flags);
  own.option("max_shapes", flags);
  own.option("values", flags);
  own.option("threads", flags);
  own.option("cache_dir", flags, "For compiled kernels (default: ~/.cache/pumice)");
  own.option("plugins", flags);
  add_image_flags(command, flags);
}

void add_explain(CLI::App& app) {
  const auto explain = std::make_shared<ExplainCommand>();
  const auto other = std::make_shared<std::pair<std::string, std::string>>();
  CLI::App& command = add_command(app, "explain", "Say how each layer runs, and why", [explain, other] {
    if (!other->first.empty() || !other->second.empty())
      explain->other = flags_of_other(explain->build, other->first, other->second);
    explain->run();
  });
  add_argument(command, "MODEL", explain->build.model, "An ONNX file or an engine");
  FlagGroup own(command, "Options");
  const Flag layer = own.value("--layer", "NAME", explain->layer,
                               "Tell the whole story of the layer with this node or output");
  own.value("--json", "FILE", explain->json, "Write everything there; - is standard output");
  own.value("--html", "FILE", explain->html, "Write a page with the graph, the times and a roofline plot");
  own.value("--vs", "OTHER", other->first, "Account for the difference in time from another model or engine")
      .excludes(layer);
  own.value("--vs-flags", "'FLAGS'", other->second,
            "Build flags that differ for OTHER, which is MODEL unless given")
      .excludes(layer);
  own.flag("--no-run", explain->no_run,
           "Measure nothing: use the cost model, or the times that an engine holds");
  own.repeated("-i,--input", "[NAME=]FILE", explain->inputs, "To measure on (default: seeded random values)");
  own.option("gpu", explain->build);
  add_build_flags(command, explain->build);
  add_image_flags(command, explain->build);
}

}  // namespace pumice::cli
