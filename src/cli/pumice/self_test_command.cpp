#include "cli/pumice/commands.h"
#include "cli/self_test.h"
#include "cli/terminal.h"

namespace pumice::cli {
namespace {

struct SelfTestCommand {
  Request request;
  int iterations = 0;

  void run() const {
    BuildOptions options = request.options;
    options.progress = show_progress;
    const SelfTestReport report = self_test(options, iterations);
    print_result(report.text);
    if (!report.has_passed) throw FailedCheck();
  }
};

}  // namespace

void add_self_test(CLI::App& app) {
  const auto test = std::make_shared<SelfTestCommand>();
  CLI::App& command =
      add_command(app, "self-test", "Check and time a few built-in networks on this machine's GPU",
                  [test] { test->run(); });
  FlagGroup own(command, "Options");
  own.option("device", test->request, "cuda (default) or cpu");
  for (const char* name : {"gpu", "tune", "nvrtc", "cache_dir", "threads"}) own.option(name, test->request);
  own.number("--iterations", "N", test->iterations, 1, 1e7,
             "Runs to time (default: as many as fit in 0.3 s)");
}

}  // namespace pumice::cli
