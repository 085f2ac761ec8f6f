// Pictures: decoding and resizing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pumice::io {

struct Image {
  int width = 0, height = 0;
  /// Red, green and blue for each pixel, row by row.
  std::vector<std::uint8_t> rgb;

  std::size_t offset(int x, int y) const { return (static_cast<std::size_t>(y) * width + x) * 3; }
};

Image blank_image(int width, int height, std::uint8_t grey = 0);

/// JPEG or PNG.
bool starts_like_image(std::string_view start);

/// Upright, as a viewer shows it. Grey becomes RGB, and what is transparent lies on white.
Image decode_image(std::string_view file, const std::string& path);

enum class Interpolation : std::uint8_t { Bilinear, Bicubic };

/// The part of a resized image that is wanted.
struct ImageWindow {
  int left = 0, top = 0, width = 0, height = 0;
};

/// `window` of the image resized to `width` x `height`. It is antialiased as in Pillow, which is what most
/// models were trained with.
Image resize_image(const Image& image, int width, int height, const ImageWindow& window,
                   Interpolation interpolation);

}  // namespace pumice::io
