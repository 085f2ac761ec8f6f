#include "api/option_text.h"
#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "compress/calibration.h"
#include "report/table.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::cli {

CalibrationOptions calibration_options(const std::string& method, double percentile) {
  CalibrationOptions options{.method = parse_calibration_method(method)};
  if (percentile != 0) {
    if (!method.empty() && options.method != CalibrationMethod::Percentile)
      bad_input("usage", "--percentile does not go with --method " + printable(method),
                "leave one of them out");
    options = {CalibrationMethod::Percentile, percentile};
  }
  return options;
}

void CalibrateCommand::run() const {
  const CalibrationOptions options = calibration_options(method, percentile);
  Model model(build);
  if (output != "-") check_writable(output);
  // It refuses a misspelt target.
  dla::profile_of({.target = build.options.target});
  const Samples samples = model.samples();
  const Calibration calibration = calibrate(source_of(model.onnx()), samples, options, model.options());
  write_report(output, calibration_cache_text(calibration));
  if (output == "-") return;
  if (calibration.choice) print_result(report::paragraph("", calibration.choice->why));
  print_result(fmt::format("wrote {} to {}, by the {} method on {}\n",
                           counted(calibration.scales.size(), "scale"), in_quotes(output),
                           name_of(calibration.method), counted(samples.count, "sample")));
}

}  // namespace pumice::cli
