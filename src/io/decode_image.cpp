#include <stb/stb_image.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "base/errors.h"
#include "base/text.h"
#include "io/image.h"

namespace pumice::io {
namespace {

constexpr std::string_view kJpegMagic = "\xff\xd8\xff", kPngMagic = "\x89PNG";
constexpr std::int64_t kMaxImagePixels = 250'000'000;

/// 0 past the end, so that damaged metadata reads as absent.
std::size_t unsigned_at(std::string_view data, std::size_t offset, std::size_t bytes,
                        bool big_endian = true) {
  if (offset + bytes > data.size()) return 0;
  std::size_t value = 0;
  for (std::size_t i = 0; i < bytes; ++i)
    value = value << 8 | static_cast<std::uint8_t>(data[offset + (big_endian ? i : bytes - 1 - i)]);
  return value;
}

/// The TIFF structure in a JPEG's APP1 segment or a PNG's eXIf chunk.
std::string_view exif_block(std::string_view file) {
  if (file.starts_with(kPngMagic)) {
    for (std::size_t at = 8; at + 8 <= file.size(); at += 12 + unsigned_at(file, at, 4)) {
      if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, unsigned_at(file, at, 4));
    }
    return {};
  }
  constexpr std::size_t kApp1 = 0xffe1, kStartOfScan = 0xffda;
  for (std::size_t at = 2; at + 10 <= file.size(); at += 2 + unsigned_at(file, at + 2, 2)) {
    const std::size_t marker = unsigned_at(file, at, 2);
    if (marker < 0xff00 || marker == kStartOfScan) break;
    if (marker == kApp1 && file.substr(at + 4, 4) == "Exif")
      return file.substr(at + 10, unsigned_at(file, at + 2, 2));
  }
  return {};
}

/// 1 to 8, where 1 is upright.
int exif_orientation(std::string_view file) {
  constexpr std::size_t kOrientationTag = 0x0112, kEntryBytes = 12;
  const std::string_view tiff = exif_block(file);
  const bool big_endian = tiff.starts_with("MM");
  const std::size_t directory = unsigned_at(tiff, 4, 4, big_endian);
  for (std::size_t i = 0; i < unsigned_at(tiff, directory, 2, big_endian); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    const std::size_t value = unsigned_at(tiff, entry + 8, 2, big_endian);
    if (unsigned_at(tiff, entry, 2, big_endian) == kOrientationTag && value >= 1 && value <= 8)
      return static_cast<int>(value);
  }
  return 1;
}

Image upright_on_white(const std::uint8_t* rgba, int width, int height, int orientation) {
  const bool transposed = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
  Image image = transposed ? blank_image(height, width) : blank_image(width, height);
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column, rgba += 4) {
      const int x = transposed ? row : column, y = transposed ? column : row;
      const std::size_t to =
          image.offset(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y);
      for (int c = 0; c < 3; ++c) image.rgb[to + c] = (rgba[c] * rgba[3] + 255 * (255 - rgba[3]) + 127) / 255;
    }
  }
  return image;
}

[[noreturn]] void undecodable_image(const std::string& path, std::string_view cause) {
  bad_input("image-damaged", fmt::format("the image {} cannot be decoded: {}", in_quotes(path), cause),
            "save it again as a JPEG or a PNG");
}

}  // namespace

Image blank_image(int width, int height, std::uint8_t grey) {
  return {width, height, std::vector<std::uint8_t>(std::size_t{3} * width * height, grey)};
}

bool starts_like_image(std::string_view start) {
  return start.starts_with(kJpegMagic) || start.starts_with(kPngMagic);
}

Image decode_image(std::string_view file, const std::string& path) {
  if (!starts_like_image(file))
    undecodable_image(path, file.empty() ? "it is empty" : "it is neither JPEG nor PNG");
  if (file.size() > INT_MAX) undecodable_image(path, "it is over 2 GB");
  const auto* data = reinterpret_cast<const stbi_uc*>(file.data());
  const int size = static_cast<int>(file.size());
  int width = 0, height = 0, channels = 0;
  if (stbi_info_from_memory(data, size, &width, &height, &channels) != 0 &&
      std::int64_t{width} * height > kMaxImagePixels)
    undecodable_image(path,
                      fmt::format("at {}x{} it has more than {} pixels", width, height, kMaxImagePixels));
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgba(
      stbi_load_from_memory(data, size, &width, &height, &channels, 4), stbi_image_free);
  if (!rgba || width == 0 || height == 0) undecodable_image(path, "it is cut short or damaged");
  return upright_on_white(rgba.get(), width, height, exif_orientation(file));
}

}  // namespace pumice::io
