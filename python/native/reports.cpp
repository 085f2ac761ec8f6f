// Benchmarks, explanations and verifications, as the command line writes them.
#include "api/engine_inputs.h"
#include "arrays.h"
#include "cli/self_test.h"
#include "cli/terminal.h"
#include "frontend/benchmark.h"
#include "frontend/explain.h"
#include "options.h"
#include "report/classes.h"
#include "report/comparison.h"
#include "report/verification.h"
#include "runtime/engine_state.h"
#include "shared_engine.h"

namespace pumice::python {
namespace {

using TextAndJson = std::pair<std::string, std::string>;

TextAndJson bench_engine(const SharedEngine& shared, const nb::dict& inputs, const InputShapes& shapes,
                         int iterations, double duration_s, double warmup_ms, bool layers) {
  const NamedTensors given = copied_tensors(inputs);
  const LongCall call;
  const Engine engine = profile_for(shared.engine(), given, shapes);
  const report::Benchmark benchmark = run_benchmark(
      engine, complete_inputs(engine, given, shapes),
      {.iterations = iterations, .duration_s = duration_s, .warmup_ms = warmup_ms, .layers = layers});
  return {report::benchmark_text(engine, benchmark), report::benchmark_json(engine, benchmark)};
}

report::Explanation explain_engine(const SharedEngine& shared, const nb::dict& inputs,
                                   const InputShapes& shapes, bool runs, const std::string& cache_dir) {
  const NamedTensors given = copied_tensors(inputs);
  const LongCall call;
  return explain_at(shared.engine(), given, shapes, runs,
                    {.cache_dir = cache_dir, .progress = progress_to(Py_None), .notice = cli::print_notice});
}

TextAndJson compare_explanations(const report::Explanation& first, const report::Explanation& second,
                                 const std::string& first_title, const std::string& second_title) {
  const report::Comparison comparison = report::compare(first, second);
  return {report::comparison_text(comparison, {first_title, second_title}),
          report::comparison_json(comparison)};
}

std::pair<bool, std::string> test_machine(const Request& request, int iterations) {
  BuildOptions options = request.options;
  options.progress = progress_to(Py_None);
  const LongCall call;
  const cli::SelfTestReport report = cli::self_test(options, iterations);
  return {report.has_passed, report.text};
}

TextAndJson verify_engine(const SharedEngine& shared, const nb::dict& inputs, const InputShapes& shapes,
                          const nb::dict& given) {
  VerifyOptions options{.inputs = copied_tensors(inputs),
                        .shapes = shapes,
                        .progress = progress_to(given["progress"]),
                        .notice = cli::print_notice};
  std::string against;
  take(given, "against", against);
  take(given, "seed", options.seed);
  take(given, "tolerance", options.tolerance);
  take(given, "model", options.model);
  take(given, "cache_dir", options.cache_dir);
  for (const Device device : {Device::Cpu, Device::Cuda, Device::Dla}) {
    if (against == name_of(device)) options.against = device;
  }
  const LongCall call;
  const SourceScope scope(shared.engine().state().sources);
  const Verification verification = verify(profile_for(shared.engine(), options.inputs, shapes), options);
  return {report::verification_text(verification), report::verification_json(verification)};
}

std::string top_classes(const nb::dict& scores, const std::string& labels_path, int top) {
  return report::top_classes_text(copied_tensors(scores).at("scores"), io::ClassNames(labels_path), top, {});
}

}  // namespace

void bind_reports(nb::module_& module) {
  using Self = const report::Explanation&;
  nb::class_<report::Explanation>(module, "Explanation")
      .def("text", [](Self self) { return report::explanation_text(self); })
      .def("json", [](Self self) { return report::explanation_json(self); })
      .def("html", [](Self self, const std::string& title) { return report::explanation_html(self, title); })
      .def("story", [](Self self, const std::string& name) { return report::layer_story(self, name); })
      .def("compare", &compare_explanations);
  module.def("self_test", &test_machine);
  module.def("bench", &bench_engine);
  module.def("explain", &explain_engine);
  module.def("verify", &verify_engine);
  module.def("top_classes", &top_classes);
  module.def("rules", [] { return report::rules_markdown(); });
}

}  // namespace pumice::python
