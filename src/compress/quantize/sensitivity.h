// Which layers must stay in floating point for the outputs to stay within a limit.
#pragma once

#include "compress/eval/error_meter.h"
#include "compress/quantize/placement.h"
#include "compress/rewrite/rewrite.h"

namespace pumice::qdq {

struct ErrorLimit {
  double (*error_of)(const Evaluation&);
  double aim = 0;
  /// The aim is given up rather than leave more than this share of the layers' work in floating point.
  double most_float_work = 1;
  /// How the user can have every layer quantized, given the error that those would give.
  std::string (*fix)(double error_of_all);
};

/// Takes the most sensitive out of `layers`, as few as it finds to be enough, and reports each. It gives the
/// error that is left.
double keep_within_limit(Rewrite& rewrite, const Editor& editor, const eval::ErrorMeter& meter,
                         const TensorNumbers& scales, const ErrorLimit& limit, std::set<int>& layers);
/// That, for --max-error.
void keep_within_error(Rewrite& rewrite, const Editor& editor, const TensorNumbers& scales, double max_error,
                       std::set<int>& layers);

}  // namespace pumice::qdq
