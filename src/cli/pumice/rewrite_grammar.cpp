#include "cli/pumice/rewrite_grammar.h"

namespace pumice::cli {

void add_rewrite_flags(CLI::App& command, RewriteFlags& flags) {
  BuildFlags& build = flags.build;
  add_argument(command, "MODEL", build.model, "An ONNX file");
  FlagGroup(command, "Options")
      .value("-o,--output", "OUT.onnx", flags.output, "Where to write the new model")
      .required();

  FlagGroup report(command, "The report");
  report.repeated("--test-data", "[NAME=]PATH", flags.test_data,
                  "Samples to compare the models on (default: some held out of --data, or seeded ones)");
  report.value("--labels", "FILE", flags.labels, "Their class numbers, as .npy or one to a line, for top-1");
  report.value("--json", "FILE", flags.json, "Write it there; - is standard output");
  report.flag("--verbose", flags.verbose, "List every node");

  FlagGroup target(command, "The target, which need not be present");
  target.value("--target", "TARGET", build.target,
               "sm_75 or later, orin, xavier, ... (default: this machine)");
  target.value("--jetpack", "V", build.jetpack, "The JetPack release whose rules hold on a Jetson");
  target.value("--precision", "TYPE", build.precision, "fp32, tf32, fp16 or int8");
  target.value("--sparsity", "MODE", build.sparsity,
               "2:4 kernels: auto (default: where faster), off or always");
  target.repeated("--shape", "NAME=1x3x224x224", build.shapes,
                  "The shape of an input, where the model leaves it open");
  target.repeated("--value", "NAME=1,2|FILE", build.values,
                  "The value of an input that decides a shape, an axis or a count");

  FlagGroup running(command, "Running the samples");
  running.value("--device", "DEVICE", build.device, "auto (default), cuda or cpu");
  running.number("--threads", "N", build.threads, 0, 4096, "CPU threads (default: one for each core)");
  running.value("--cache-dir", "DIR", build.cache_dir, "For compiled kernels (default: ~/.cache/pumice)");
  running.plugins();
  add_image_flags(command, build.image);
}

}  // namespace pumice::cli
