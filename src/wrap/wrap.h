// Puts the work before and after a network into its ONNX file: see docs/wrap.md.
#pragma once

#include <string>

#include "frontend/model_state.h"

namespace pumice::wrapping {

constexpr int kMostBoxes = 100'000;

struct Options {
  /// "1920x1080", width first. With none, the model keeps its input.
  std::string frame;
  /// One of io::kFrameFormats. Empty is "rgb".
  std::string frame_format;
  /// Widen the filter as the frame shrinks, as `run` does for a picture.
  bool antialias = false;

  /// The form of the model's first output: "yolov5", "yolov8" or "yolox". With none, it keeps its outputs.
  std::string boxes;
  double score_threshold = 0.25, iou_threshold = 0.45;
  int max_boxes = 100;
};

/// Writes the wrapped model, and gives a few lines that say what it takes and gives. The options of `source`
/// say how a frame is prepared, and give the sizes that its model leaves open.
std::string wrap(ModelState& source, const std::string& output_path, const Options& options);

}  // namespace pumice::wrapping
