#include "io/input_file.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "io/npy.h"

namespace pumice::io {
namespace {

/// Kinds of file that people try, whose bytes would make a wrong input rather than an error.
void refuse_foreign_input(const std::string& path, const std::string& extension) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> known) {
    return std::find(known.begin(), known.end(), extension) != known.end();
  };
  const std::string cause =
      fmt::format("{} is a {} file, which Pumice does not read", in_quotes(path), extension);
  if (is_one_of({".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"}))
    bad_input("input-format", cause, "convert it to JPEG or PNG");
  if (is_one_of({".npz", ".pt", ".pth", ".pkl", ".safetensors", ".csv", ".json", ".txt"}))
    bad_input("input-format", cause, "save each input as its own .npy file, with `numpy.save`");
}

Tensor raw_input(const Bytes& file, const std::string& path, const InputSlot& slot) {
  const int element = size_of(slot.type);
  const std::optional<Ints> shape = shape_with_count(slot, static_cast<std::int64_t>(file.size() / element));
  if (!shape || file.size() % element != 0) {
    bad_input(
        "input-size",
        fmt::format("{} is read as raw bytes, and its {} bytes do not make the {} {} of the input {}",
                    in_quotes(path), file.size(), slot_shape_text(slot), name_of(slot.type),
                    in_quotes(slot.name)),
        "check its type and size, settle open sizes with --shape, or give a .npy, .pb, JPEG or PNG file");
  }
  if (slot.type == DataType::Bool) return Tensor(DataType::UInt8, *shape, file).cast(DataType::Bool);
  return {slot.type, *shape, file};
}

}  // namespace

std::string extension_of(const std::string& path) {
  const std::size_t dot = path.find_last_of("./");
  return dot == std::string::npos || path[dot] == '/' ? "" : lower_case(path.substr(dot));
}

InputFormat input_format(const std::string& path) {
  const std::string extension = extension_of(path);
  // Raw bytes can start with anything.
  if (extension == ".raw" || extension == ".bin" || extension == ".dat") return InputFormat::Raw;
  const Bytes start = is_regular_file(path) ? read_file_part(path, "input", 0, 8) : Bytes();
  if (starts_like_npy(start.text())) return InputFormat::Npy;
  if (starts_like_image(start.text())) return InputFormat::Image;
  if (extension == ".npy") return InputFormat::Npy;
  if (extension == ".pb") return InputFormat::TensorProto;
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") return InputFormat::Image;
  return InputFormat::Raw;
}

Tensor read_input_file(const std::string& path, const InputSlot& slot, const Preprocessing& preprocessing) {
  const InputFormat format = input_format(path);
  if (format == InputFormat::TensorProto) return onnx::read_tensor_proto(path);
  const Bytes file = read_file(path, "input");
  if (format == InputFormat::Npy || starts_like_npy(file.text())) return parse_npy(file, path);
  if (format == InputFormat::Image)
    return image_to_tensor(decode_image(file.text(), path), slot, preprocessing);
  refuse_foreign_input(path, extension_of(path));
  return raw_input(file, path, slot);
}

std::optional<Ints> shape_with_count(const InputSlot& slot, std::int64_t count) {
  Ints shape = slot.shape;
  const auto is_open = [](std::int64_t size) { return size < 0; };
  if (std::count_if(shape.begin(), shape.end(), is_open) > 1) return std::nullopt;
  if (const auto open = std::find_if(shape.begin(), shape.end(), is_open); open != shape.end()) {
    *open = 1;
    *open = count / std::max<std::int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != count) return std::nullopt;
  return shape;
}

Tensor concatenate_samples(std::span<const Tensor> samples, const std::string& name) {
  const Tensor& first = samples.front();
  if (samples.size() == 1) return first;
  Ints shape = first.shape();
  for (const Tensor& sample : samples.subspan(1)) {
    if (sample.type() != first.type() || sample.rank() != first.rank() || shape.empty() ||
        !std::equal(shape.begin() + 1, shape.end(), sample.shape().begin() + 1)) {
      bad_input(
          "input-shape",
          fmt::format("the samples for the input {} do not make one batch: one is {} {} and another {} {}",
                      in_quotes(name), shape_text(first.shape()), name_of(first.type()),
                      shape_text(sample.shape()), name_of(sample.type())),
          "give samples of one type and size; --shape sets the size of images");
    }
    shape[0] += sample.shape()[0];
  }
  Tensor batch(first.type(), shape);
  std::byte* out = batch.bytes().data();
  for (const Tensor& sample : samples) out = std::copy_n(sample.bytes().data(), sample.bytes().size(), out);
  return batch;
}

}  // namespace pumice::io
