// pumice/calibrate.h, for callers that already hold the model or the cache.
#pragma once

#include "compress/activations.h"
#include "onnx/import.h"
#include "pumice/calibrate.h"

namespace pumice {

Calibration calibrate(const ModelSource& model, const Samples& samples, CalibrationOptions options,
                      const BuildOptions& build);
TensorNumbers measure_ranges(const ModelSource& model, const Samples& samples, const BuildOptions& build);

/// `model` must outlive the result.
ModelSource source_of(const onnx::ModelFile& model);

}  // namespace pumice
