// From a picture to a model's input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/image.h"
#include "onnx/import.h"

namespace pumice::io {

/// The input that a file is read for. A size that the file may choose is -1.
using InputSlot = onnx::DeclaredInput;

enum class ImageFit : std::uint8_t {
  Stretch,    ///< All of the picture, distorted.
  Crop,       ///< Its centre.
  Letterbox,  ///< All of it, between grey bars.
};
enum class ImageLayout : std::uint8_t { Auto, Nchw, Nhwc };

/// value = (pixel * scale - mean) / deviation, for pixels from 0 to 255.
struct Preprocessing {
  ImageFit fit = ImageFit::Stretch;
  /// For Crop, the share of the short side that is kept: 0.875 is 224 of 256.
  double crop_fraction = 1;
  Interpolation interpolation = Interpolation::Bilinear;
  /// Unless given, 1/255 for a float input and 1 for an integer one.
  std::optional<float> scale;
  /// One for all channels, or one for each, in the model's order.
  std::vector<float> mean{0}, deviation{1};
  bool bgr = false;
  ImageLayout layout = ImageLayout::Auto;
};

/// The usual evaluation of ImageNet classifiers.
Preprocessing imagenet_preprocessing();

/// One sample. It has a batch axis, of 1, if the slot has.
Tensor image_to_tensor(const Image& image, const InputSlot& slot, const Preprocessing& preprocessing);

/// What image_to_tensor() does, in a line.
std::string preprocessing_text(const InputSlot& slot, const Preprocessing& preprocessing);

/// "?x3x224x224".
std::string slot_shape_text(const InputSlot& slot);

}  // namespace pumice::io
