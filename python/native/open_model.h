// An ONNX file or an engine under its options.
#pragma once

#include "cli/model.h"
#include "flags.h"

namespace pumice::python {

struct OpenModel {
  OpenModel(const cli::BuildFlags& given, nb::handle listener) : flags(given), model(given) {
    model.options().progress = progress_to(listener);
  }

  /// Those that are given, or else those of the files that the flags name.
  Samples samples(const std::optional<GivenSamples>& given) const {
    return given ? samples_from(*given) : model.samples();
  }

  cli::BuildFlags flags;
  cli::Model model;
};

}  // namespace pumice::python
