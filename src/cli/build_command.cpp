#include <sys/stat.h>

#include "base/errors.h"
#include "base/files.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "report/summary.h"

namespace pumice::cli {
namespace {

bool are_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

void BuildCommand::run() const {
  const Stopwatch watch;
  Model model(build);
  check_writable(output);
  if (!model.is_engine() && are_same_file(build.model, output))
    bad_input("usage", "the engine would replace its own model, " + in_quotes(output),
              "give -o another path");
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
