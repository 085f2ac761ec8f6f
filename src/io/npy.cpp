#include "io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"

namespace pumice::io {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::size_t kMaxNpyRank = 64;
constexpr std::array<std::pair<std::string_view, DataType>, 12> kNpyTypes{{
    {"f4", DataType::Float32},
    {"f2", DataType::Float16},
    {"f8", DataType::Float64},
    {"i1", DataType::Int8},
    {"i2", DataType::Int16},
    {"i4", DataType::Int32},
    {"i8", DataType::Int64},
    {"u1", DataType::UInt8},
    {"u2", DataType::UInt16},
    {"u4", DataType::UInt32},
    {"u8", DataType::UInt64},
    {"b1", DataType::Bool},
}};

[[noreturn]] void damaged_npy(const std::string& path, std::string_view cause) {
  bad_input("npy-damaged", fmt::format("{} is not a valid .npy file: {}", in_quotes(path), cause),
            "save the array again with `numpy.save`");
}

std::string_view skip_any(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// What follows `key` in the header, which is a Python dictionary.
std::string_view npy_value(std::string_view dictionary, std::string_view key, const std::string& path) {
  const std::size_t at = dictionary.find(key);
  if (at == std::string_view::npos) damaged_npy(path, fmt::format("its header has no {}", key));
  return skip_any(dictionary.substr(at + key.size()), "'\": ");
}

void parse_npy_type(std::string_view text, const std::string& path, NpyHeader& header) {
  const std::string_view description = text.substr(0, text.find_first_of("'\""));
  const std::string_view code = skip_any(description, "<>|=");
  const auto* known = std::find_if(kNpyTypes.begin(), kNpyTypes.end(),
                                   [&](const auto& entry) { return entry.first == code; });
  if (known == kNpyTypes.end()) {
    bad_input("npy-type",
              fmt::format("{} holds {}, not plain numbers", in_quotes(path),
                          description.starts_with('[') ? "records" : "the type " + in_quotes(description)),
              "save an array of floats, integers or bools");
  }
  header.type = known->second;
  header.big_endian = description.starts_with('>');
}

Ints parse_npy_shape(std::string_view text, const std::string& path) {
  if (!text.starts_with('(')) damaged_npy(path, "its shape is not a tuple");
  Ints shape;
  // Python 2 wrote an L after each size.
  for (text = skip_any(text.substr(1), " "); !text.starts_with(')'); text = skip_any(text, "L, ")) {
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || size < 0 || shape.size() == kMaxNpyRank)
      damaged_npy(path, "its shape is not valid");
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
  return shape;
}

/// `source` has its first axis fastest.
void copy_from_fortran_order(const std::byte* source, const Tensor& tensor) {
  const Ints& shape = tensor.shape();
  const std::int64_t element = size_of(tensor.type());
  Ints strides(shape.size(), element), index(shape.size());
  for (std::size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    std::memcpy(tensor.bytes().data() + i * element, source, element);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) {
        source += strides[axis];
        break;
      }
      source -= strides[axis] * (shape[axis] - 1);
      index[axis] = 0;
    }
  }
}

}  // namespace

bool starts_like_npy(std::string_view start) { return start.starts_with(kNpyMagic); }

NpyHeader parse_npy_header(std::string_view start, const std::string& path) {
  if (!starts_like_npy(start))
    damaged_npy(path, start.empty() ? "it is empty" : "it does not start as one does");
  if (start.size() < 12) damaged_npy(path, "it is cut short");
  const int major = static_cast<std::uint8_t>(start[6]);
  if (major < 1 || major > 3) damaged_npy(path, fmt::format("its version, {}, is not 1, 2 or 3", major));
  const std::size_t length_bytes = major == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, start.data() + 8, length_bytes);

  NpyHeader header{.data_offset = 8 + length_bytes + length};
  if (header.data_offset > std::min(start.size(), kMaxNpyHeader))
    damaged_npy(path, "its header is cut short");
  const std::string_view dictionary = start.substr(8 + length_bytes, length);
  parse_npy_type(npy_value(dictionary, "descr", path), path, header);
  header.fortran_order = npy_value(dictionary, "fortran_order", path).starts_with("True");
  header.shape = parse_npy_shape(npy_value(dictionary, "shape", path), path);
  return header;
}

Tensor decode_npy(const NpyHeader& header, const Bytes& data, const std::string& path) {
  const std::size_t element = size_of(header.type);
  const auto count = static_cast<std::size_t>(element_count(header.shape));
  if (count > data.size() / element) {
    damaged_npy(path, fmt::format("it is cut short, with {} of the {} elements of a {} array",
                                  data.size() / element, count, shape_text(header.shape)));
  }
  Tensor tensor(header.type, header.shape);
  if (count == 0) return tensor;
  std::byte* const begin = tensor.bytes().data();
  if (header.fortran_order) {
    copy_from_fortran_order(data.data(), tensor);
  } else {
    std::memcpy(begin, data.data(), count * element);
  }
  if (header.big_endian) {
    for (std::size_t i = 0; i < count; ++i) std::reverse(begin + i * element, begin + (i + 1) * element);
  }
  if (header.type == DataType::Bool) {
    for (std::uint8_t& value : tensor.elements<std::uint8_t>()) value = value != 0 ? 1 : 0;
  }
  return tensor;
}

Tensor parse_npy(const Bytes& file, const std::string& path) {
  const NpyHeader header = parse_npy_header(file.text(), path);
  return decode_npy(header, file.slice(header.data_offset, file.size() - header.data_offset), path);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Tensor stored = tensor.type() == DataType::BFloat16 ? tensor.cast(DataType::Float32) : tensor;
  const auto* entry = std::find_if(kNpyTypes.begin(), kNpyTypes.end(),
                                   [&](const auto& known) { return known.second == stored.type(); });
  std::string sizes;
  for (const std::int64_t size : stored.shape()) sizes += fmt::format("{}, ", size);
  std::string dictionary = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                       size_of(stored.type()) == 1 ? '|' : '<', entry->first, sizes);
  constexpr std::int64_t kPreambleBytes = 10;
  const auto length = round_up(kPreambleBytes + std::ssize(dictionary) + 1, 64) - kPreambleBytes;
  dictionary.resize(length - 1, ' ');
  dictionary += '\n';
  const std::string version_and_length{'\1', '\0', static_cast<char>(length % 256),
                                       static_cast<char>(length / 256)};
  write_file_atomically(path, std::array<std::string_view, 4>{kNpyMagic, version_and_length, dictionary,
                                                              stored.bytes().text()});
}

}  // namespace pumice::io
