#pragma once

#include "report/explanation.h"

namespace pumice {

/// Explains an engine at the shapes of `given`, or else at `shapes`. With `may_run` it is timed, if it can
/// run here. `local` has the cache and the callbacks, for an engine that must be rebuilt for those shapes.
report::Explanation explain_at(const Engine& whole, const NamedTensors& given, InputShapes shapes,
                               bool may_run, const BuildOptions& local);

}  // namespace pumice
