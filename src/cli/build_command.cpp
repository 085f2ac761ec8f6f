#include <fmt/core.h>

#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "report/summary.h"

namespace pumice::cli {

void BuildCommand::run() const {
  const Stopwatch watch;
  Model model(build);
  model.check_output(output);
  // An engine is rebuilt for this machine, unless a target is named again.
  if (model.is_engine() && build.target.empty()) model.options().target.clear();

  const Engine engine = model.build();
  {
    const HeldInterrupts held;
    engine.save(output);
  }
  print_result(report::engine_summary(engine) +
               fmt::format("built {} in {:.1f} s\n", in_quotes(output), watch.ms() / 1000));
}

}  // namespace pumice::cli
