// `quantize` and `strip-qdq`.
#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/pumice/commands.h"
#include "cli/pumice/rewrite_grammar.h"
#include "pumice/quantize.h"

namespace pumice::cli {
namespace {

/// INT8 is the default.
void require_8_bits(RewriteFlags& flags, std::string_view command, bool takes_fp8) {
  if (!flags.build.has("precision")) return flags.build.set("precision", "int8");
  const Precision precision = flags.build.options.precision;
  if (precision != Precision::Int8 && !(takes_fp8 && precision == Precision::Fp8))
    bad_input("usage",
              fmt::format("--precision is {}, but {} is for INT8{}", in_quotes(name_of(precision)), command,
                          takes_fp8 ? " or FP8" : ""),
              "leave --precision out");
}

struct QuantizeCommand {
  RewriteFlags flags;
  QuantizeOptions options;
  std::string method;
  double percentile = 0;

  void run() {
    options.calibration = calibration_options(method, percentile);
    require_8_bits(flags, "quantize", true);
    print_rewrite_report(flags, quantize(flags.build.model, flags.output, rewrite_options(flags), options));
  }
};

struct StripQdqCommand {
  RewriteFlags flags;
  StripQdqOptions options;
  std::string cache;

  void run() {
    require_8_bits(flags, "strip-qdq", false);
    check_outputs({flags.json, cache, options.layer_precisions_path});
    print_rewrite_report(flags,
                         strip_qdq(flags.build.model, flags.output, cache, rewrite_options(flags), options));
  }
};

}  // namespace

void add_quantize(CLI::App& app) {
  const auto state = std::make_shared<QuantizeCommand>();
  CLI::App& command =
      add_command(app, "quantize", "Write an INT8 or FP8 Q/DQ model, or one with 4-bit weights",
                  [state] { state->run(); });
  FlagGroup own(command, "Options");
  own.repeated("--data", "[NAME=]PATH", state->flags.build.data,
               "A folder of images or tensors, or one .npy of samples stacked on its first axis");
  const Flag method = own.value("--method", "METHOD", state->method,
                                "auto (default: by measured error), entropy, minmax, percentile or mse");
  const Flag percentile = own.number("--percentile", "P", state->percentile, 1, 100,
                                     "The share of values that are not clipped (default: 99.99)");
  own.value("--calib", "FILE", state->flags.build.calib,
            "Take the scales from this calibration cache instead")
      .excludes(method)
      .excludes(percentile);
  own.number("--max-error", "E", state->options.max_error, 1e-9, 1e9,
             "Leave the most sensitive layers in float, until the relative error is below E");
  own.repeated("--keep-float", "PATTERN", state->options.keep_float,
               "Leave these nodes in float; * is any text");
  own.flag("--float-weights", state->options.float_weights,
           "Keep the weights as floats behind Q/DQ, not as codes");
  own.number("--weight-bits", "N", state->options.weight_bits, 4, 8,
             "8 (default) for INT8, or 4 for 4-bit weights beside float data");
  add_rewrite_flags(command, state->flags);
}

void add_strip_qdq(CLI::App& app) {
  const auto state = std::make_shared<StripQdqCommand>();
  CLI::App& command =
      add_command(app, "strip-qdq", "Turn a Q/DQ model into a plain one and a calibration cache",
                  [state] { state->run(); });
  FlagGroup own(command, "Options");
  own.value("--cache", "CACHE", state->cache, "Where to write the scales, in TensorRT's format").required();
  own.value("--layer-precisions-file", "FILE", state->options.layer_precisions_path,
            "Write the layers left in FP16 there, for trtexec's --layerPrecisions");
  own.flag("--unit-add-scales", state->options.unit_add_scales,
           "Scale 1 between a convolution and its residual add, as NVIDIA's DLA compiler wants");
  own.repeated("--data", "[NAME=]PATH", state->flags.build.data,
               "The same as --test-data, since nothing is fitted");
  add_rewrite_flags(command, state->flags);
}

}  // namespace pumice::cli
