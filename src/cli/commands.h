// The commands of `pumice`. Each throws an Error if it fails.
#pragma once

#include "cli/flags.h"
#include "frontend/benchmark.h"
#include "pumice/calibrate.h"

namespace pumice::cli {

struct BuildCommand {
  BuildFlags build;
  std::string output, loadable_dir;

  void run() const;
};

struct RunCommand {
  BuildFlags build;
  std::vector<std::string> inputs;
  std::string output_dir, labels, draw;
  int top = 5;

  void run() const;
};

struct BenchCommand {
  BuildFlags build;
  std::vector<std::string> inputs;
  BenchmarkOptions timing;
  std::string json;

  void run() const;
};

struct ExplainCommand {
  BuildFlags build;
  std::vector<std::string> inputs;
  /// What it is compared with.
  std::optional<BuildFlags> other;
  std::string json, html, layer;
  bool no_run = false;

  void run() const;
};

struct CalibrateCommand {
  BuildFlags build;
  std::string output, method;
  double percentile = 0;

  void run() const;
};

/// From --method and --percentile, which are empty and 0 unless given.
CalibrationOptions calibration_options(const std::string& method, double percentile);

void print_devices();

}  // namespace pumice::cli
