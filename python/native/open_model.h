// An ONNX file or an engine under its options.
#pragma once

#include "base/source_files.h"
#include "frontend/model_state.h"
#include "options.h"

namespace pumice::python {

struct OpenModel {
  /// It keeps the files of the caller's SourceScope. `file` is empty for a model in memory.
  OpenModel(std::string file, ModelState opened) : path(std::move(file)), model(std::move(opened)) {}

  /// Those that are given, or else those of the files that the options name.
  Samples samples(const std::optional<GivenSamples>& given) const {
    const SourceScope scope(sources);
    return given ? samples_from(*given) : model.samples();
  }

  std::shared_ptr<SourceFiles> sources = SourceScope::current();
  std::string path;
  ModelState model;
};

}  // namespace pumice::python
