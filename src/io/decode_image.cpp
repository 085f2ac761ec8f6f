#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <climits>
#include <limits>
#include <memory>
#include <optional>
#include <sstream>

#include "base/errors.h"
#include "base/text.h"
#include "io/image.h"

namespace pumice::io {
namespace {

constexpr std::string_view kJpegMagic = "\xff\xd8\xff", kPngMagic = "\x89PNG";
constexpr std::int64_t kMaxImagePixels = 250'000'000;

struct ImageSignature {
  std::size_t offset;
  std::string_view bytes, kind;
  bool is_readable;
};
constexpr std::array<ImageSignature, 16> kImageSignatures{{
    {0, kJpegMagic, "JPEG", true},
    {0, kPngMagic, "PNG", true},
    {0, "GIF8", "GIF", true},
    {0, "8BPS", "PSD", true},
    {0, "#?RADIANCE", "HDR", true},
    {0, "P5\n", "PNM", true},
    {0, "P6\n", "PNM", true},
    {8, "WEBP", "WebP", false},
    {0, {"II*\0", 4}, "TIFF", false},
    {0, {"MM\0*", 4}, "TIFF", false},
    {4, "ftyphei", "HEIF", false},
    {4, "ftypmif1", "HEIF", false},
    {4, "ftypavi", "AVIF", false},
    {4, "jP  ", "JPEG 2000", false},
    {4, "JXL ", "JPEG XL", false},
    {0, "\xff\x0a", "JPEG XL", false},
}};

const ImageSignature* signature_of(std::string_view start) {
  for (const ImageSignature& known : kImageSignatures)
    if (start.substr(std::min(known.offset, start.size())).starts_with(known.bytes)) return &known;
  return nullptr;
}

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
std::string_view exif_data(std::string_view file) {
  if (file.starts_with(kPngMagic)) {
    for (std::size_t at = 8; at + 8 <= file.size(); at += 12 + unsigned_at(file, at, 4)) {
      if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, unsigned_at(file, at, 4));
    }
    return {};
  }
  if (!file.starts_with(kJpegMagic)) return {};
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
  const std::string_view tiff = exif_data(file);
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

template <class Level>
Image upright_on_white(const Level* rgba, int width, int height, int orientation) {
  constexpr std::int64_t kWhite = std::numeric_limits<Level>::max();
  const bool transposed = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
  Image image = transposed ? blank_image(height, width, kWhite) : blank_image(width, height, kWhite);
  for (int row = 0; row < height; ++row) {
    for (int column = 0; column < width; ++column, rgba += 4) {
      const int x = transposed ? row : column, y = transposed ? column : row;
      const std::size_t to =
          image.offset(mirror_x ? image.width - 1 - x : x, mirror_y ? image.height - 1 - y : y);
      const std::int64_t alpha = rgba[3];
      for (int c = 0; c < 3; ++c)
        image.rgb[to + c] = (rgba[c] * alpha + kWhite * (kWhite - alpha) + kWhite / 2) / kWhite;
    }
  }
  return image;
}

[[noreturn]] void undecodable_image(const std::string& path, std::string_view cause) {
  bad_input("image-damaged", fmt::format("the image {} cannot be decoded: {}", in_quotes(path), cause),
            "save it again as a JPEG or a PNG");
}

/// stb takes the levels of a PNM file as they are, which is right only where they go up to 255.
void check_pnm_levels(std::string_view file, const std::string& path) {
  std::istringstream header(std::string(file.substr(2, 1 << 16)));
  int number = 0;
  for (int field = 0; field < 3; ++field) {
    while ((header >> std::ws).peek() == '#') header.ignore(INT_MAX, '\n');
    header >> number;
  }
  if (number != 255)
    bad_input("input-format",
              fmt::format("the levels of the PNM image {} go up to {}, not 255", in_quotes(path), number),
              "convert it to PNG, which also holds 16 bits");
}

/// `load` is one of stb's two decoders, for 8 bits and for 16.
template <class Level>
std::optional<Image> decode_with(Level* (*load)(const stbi_uc*, int, int*, int*, int*, int),
                                 std::string_view file) {
  int width = 0, height = 0, channels = 0;
  const std::unique_ptr<Level, decltype(&stbi_image_free)> rgba(
      load(reinterpret_cast<const stbi_uc*>(file.data()), static_cast<int>(file.size()), &width, &height,
           &channels, 4),
      stbi_image_free);
  if (!rgba || width == 0 || height == 0) return std::nullopt;
  return upright_on_white(rgba.get(), width, height, exif_orientation(file));
}

/// stb makes up what is missing from files other than JPEG and PNG. One is whole if more bytes change
/// nothing.
bool is_cut_short(std::string_view file, const Image& image, const auto& decode) {
  if (file.starts_with(kJpegMagic) || file.starts_with(kPngMagic)) return false;
  std::string longer(file);
  longer.resize(std::min<std::size_t>(file.size() + 2 * image.rgb.size(), INT_MAX), '\xa5');
  const std::optional<Image> again = decode(longer);
  return !again || again->rgb != image.rgb;
}

}  // namespace

Image blank_image(int width, int height, int white, int grey) {
  return {width, height, std::vector<std::uint16_t>(std::size_t{3} * width * height, grey), white};
}

bool starts_like_image(std::string_view start) {
  // Text may start with "BM" too, but has no zeros.
  const bool is_bmp = start.starts_with("BM") && start.substr(0, kImageSignatureBytes).ends_with('\0');
  return is_bmp || signature_of(start) != nullptr;
}

void refuse_foreign_image(std::string_view start, const std::string& path) {
  const ImageSignature* known = signature_of(start);
  if (known == nullptr || known->is_readable) return;
  bad_input("input-format",
            fmt::format("{} is a picture in the {} format, and Pumice reads only {}", in_quotes(path),
                        known->kind, kImageKinds),
            "convert it to JPEG or PNG");
}

Image decode_image(std::string_view file, const std::string& path) {
  refuse_foreign_image(file, path);
  if (file.empty()) undecodable_image(path, "it is empty");
  if (file.size() > INT_MAX) undecodable_image(path, "it is over 2 GB");
  const auto* data = reinterpret_cast<const stbi_uc*>(file.data());
  const int size = static_cast<int>(file.size());
  int width = 0, height = 0, channels = 0;
  if (stbi_info_from_memory(data, size, &width, &height, &channels) == 0) {
    undecodable_image(path, starts_like_image(file) ? "it is cut short or damaged"
                                                    : fmt::format("it is none of {}", kImageKinds));
  }
  if (std::abs(std::int64_t{width} * height) > kMaxImagePixels)
    undecodable_image(path,
                      fmt::format("at {}x{} it has more than {} pixels", width, height, kMaxImagePixels));
  if (file.starts_with("P5") || file.starts_with("P6")) check_pnm_levels(file, path);
  const bool is_deep = stbi_is_16_bit_from_memory(data, size) != 0;
  const auto decode = [&](std::string_view bytes) {
    return is_deep ? decode_with(stbi_load_16_from_memory, bytes) : decode_with(stbi_load_from_memory, bytes);
  };
  std::optional<Image> image = decode(file);
  if (!image || is_cut_short(file, *image, decode)) undecodable_image(path, "it is cut short or damaged");
  return *std::move(image);
}

}  // namespace pumice::io
