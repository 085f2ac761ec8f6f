#include "cli/rewrite_flags.h"

#include <filesystem>

#include "base/errors.h"
#include "base/text.h"
#include "cli/model.h"
#include "cli/sample_labels.h"
#include "cli/samples.h"
#include "cli/terminal.h"
#include "report/rewrite_report.h"

namespace pumice::cli {

RewriteOptions rewrite_options(const RewriteFlags& flags) {
  Model model(flags.build);
  if (!flags.json.empty()) {
    model.check_output(flags.json);
    if (std::filesystem::absolute(flags.json).lexically_normal() ==
        std::filesystem::absolute(flags.output).lexically_normal())
      bad_input("usage", "--json and --output are both " + in_quotes(flags.json), "give each its own path");
  }
  RewriteOptions options{.build = model.options()};
  if (!flags.build.data.empty()) options.data = model.samples();
  if (!flags.test_data.empty()) {
    BuildFlags test = flags.build;
    test.data = flags.test_data;
    options.test_data = open_samples(test, model.inputs(), options.build.values, "--test-data");
  }
  if (!flags.labels.empty()) options.labels = read_sample_labels(flags.labels);
  return options;
}

void print_rewrite_report(const RewriteFlags& flags, const RewriteReport& report) {
  if (!flags.json.empty()) write_report(flags.json, report::rewrite_json(report));
  if (flags.json != "-") print_result(report::rewrite_text(report, flags.verbose));
}

}  // namespace pumice::cli
