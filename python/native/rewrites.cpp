// The commands that rewrite an ONNX file, and the one that scores the result.
#include "api/option_text.h"
#include "cli/prune_command.h"
#include "frontend/evaluation.h"
#include "open_model.h"
#include "pumice/dla_prepare.h"
#include "pumice/quantize.h"
#include "report/evaluation.h"
#include "report/rewrite_report.h"

namespace pumice::python {
namespace {

/// Files are named by the model's flags and by "test_files" and "labels_file". The other keys are in memory.
RewriteOptions common_options(OpenModel& self, const nb::dict& given) {
  std::optional<GivenSamples> data, test_data;
  cli::RewriteFlags files{.build = {self.model.request(), self.path}};
  RewriteOptions common{.build = self.model.options()};
  take(given, "data", data);
  take(given, "test_data", test_data);
  take(given, "test_files", files.test_data);
  take(given, "labels", common.labels);
  take(given, "labels_file", files.labels);
  if (data) common.data = samples_from(*data);
  if (test_data) common.test_data = samples_from(*test_data);
  cli::open_rewrite_files(files, self.model, common);
  return common;
}

/// The short text, the text with every node, and the JSON.
std::vector<std::string> reported(const std::function<RewriteReport()>& rewrite) {
  const LongCall call;
  const RewriteReport report = rewrite();
  return {report::rewrite_text(report, false), report::rewrite_text(report, true),
          report::rewrite_json(report)};
}

std::vector<std::string> quantize_model(OpenModel& self, const std::string& output, const nb::dict& given) {
  const RewriteOptions common = common_options(self, given);
  QuantizeOptions options;
  std::string method;
  take(given, "method", method);
  take(given, "percentile", options.calibration.percentile);
  take(given, "max_error", options.max_error);
  take(given, "keep_float", options.keep_float);
  take(given, "weight_bits", options.weight_bits);
  take(given, "float_weights", options.float_weights);
  options.calibration.method = parse_calibration_method(method);
  return reported([&] { return quantize(self.path, output, common, options); });
}

std::vector<std::string> strip_model(OpenModel& self, const std::string& output, const nb::dict& given) {
  const RewriteOptions common = common_options(self, given);
  StripQdqOptions options;
  std::string cache;
  take(given, "cache", cache);
  take(given, "layer_precisions_file", options.layer_precisions_path);
  take(given, "unit_add_scales", options.unit_add_scales);
  return reported([&] { return strip_qdq(self.path, output, cache, common, options); });
}

std::vector<std::string> prune_model(OpenModel& self, const std::string& output, const nb::dict& given) {
  const RewriteOptions common = common_options(self, given);
  cli::PruneCommand command{.flags = {.build = {self.model.request(), self.path}, .output = output}};
  take(given, "pattern", command.pattern);
  take(given, "channels", command.channels);
  take(given, "speedup", command.speedup);
  take(given, "align", command.align);
  take(given, "tied", command.tied);
  take(given, "only_if_faster", command.only_if_faster);
  take(given, "no_permute", command.no_permute);
  take(given, "skip", command.skip);
  return reported([&] { return command.prune_with(common); });
}

std::vector<std::string> prepare_for_dla(OpenModel& self, const std::string& output, const nb::dict& given) {
  const RewriteOptions common = common_options(self, given);
  DlaPrepareOptions options;
  take(given, "skip", options.skip);
  take(given, "tolerance", options.tolerance);
  return reported([&] { return dla_prepare(self.path, output, common, options); });
}

/// The text and the JSON.
std::vector<std::string> evaluate_model(OpenModel& self, const std::string& original, const nb::dict& given) {
  EvalRequest request{.model_path = self.path, .original_path = original};
  std::optional<GivenSamples> data;
  take(given, "data", data);
  take(given, "task", request.task);
  take(given, "labels", request.labels);
  take(given, "labels_file", request.labels_path);
  if (data) request.data = samples_from(*data);
  const LongCall call;
  const Evaluation evaluation = evaluate(self.model, request);
  return {report::evaluation_text(evaluation), report::evaluation_json(evaluation)};
}

template <auto Command>
std::vector<std::string> within_sources(OpenModel& self, const std::string& output, const nb::dict& given) {
  const SourceScope scope(self.sources);
  return Command(self, output, given);
}

}  // namespace

void bind_rewrites(nb::module_& module) {
  module.def("quantize", &within_sources<quantize_model>);
  module.def("strip_qdq", &within_sources<strip_model>);
  module.def("evaluate", &within_sources<evaluate_model>);
  module.def("prune", &within_sources<prune_model>);
  module.def("dla_prepare", &within_sources<prepare_for_dla>);
}

}  // namespace pumice::python
