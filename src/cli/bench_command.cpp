#include "base/files.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"

namespace pumice::cli {

void BenchCommand::run() const {
  Model model(build);
  check_outputs({json});
  const NamedTensors given = model.read_inputs(inputs);
  model.specialise(given);

  const Engine engine = profile_for(model.ready(), given, model.options().shapes);
  const report::Benchmark benchmark =
      run_benchmark(engine, complete_inputs(engine, given, model.options().shapes), timing);
  if (!json.empty()) write_report(json, report::benchmark_json(engine, benchmark));
  if (json != "-") print_result(report::benchmark_text(engine, benchmark));
}

}  // namespace pumice::cli
