#include "io/sample_set.h"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "io/input_file.h"

namespace pumice::io {
namespace {

constexpr std::array<std::string_view, 7> kSampleExtensions{".jpg", ".jpeg", ".png", ".npy",
                                                            ".pb",  ".raw",  ".bin"};
/// It ends a loop of symbolic links.
constexpr int kMaxSampleFolderDepth = 8;

void collect_sample_files(const std::string& folder, int depth, std::vector<std::string>& files) {
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()), close);
  if (!listing)
    bad_input("data-unreadable", "the folder " + in_quotes(folder) + " cannot be read",
              "check its permissions");
  while (const dirent* entry = ::readdir(listing.get())) {
    // Hidden files include the "._name.jpg" that macOS leaves beside each picture.
    if (entry->d_name[0] == '.') continue;
    const std::string path = folder + "/" + entry->d_name;
    if (is_folder(path)) {
      if (depth < kMaxSampleFolderDepth) collect_sample_files(path, depth + 1, files);
    } else if (std::count(kSampleExtensions.begin(), kSampleExtensions.end(), extension_of(path)) != 0) {
      files.push_back(path);
    }
  }
}

}  // namespace

SampleSet::SampleSet(std::string path, InputSlot slot, Preprocessing preprocessing)
    : path_(std::move(path)), slot_(std::move(slot)), preprocessing_(std::move(preprocessing)) {
  if (is_folder(path_)) {
    collect_sample_files(path_, 0, files_);
    std::sort(files_.begin(), files_.end());
  } else if (const Bytes start = read_file_part(path_, "data", 0, kMaxNpyHeader);
             input_format(path_) == InputFormat::Npy) {
    stack_ = parse_npy_header(start.text(), path_);
    if (stack_->fortran_order) whole_stack_ = parse_npy(read_file(path_, "data"), path_);
  } else {
    files_.push_back(path_);
  }
  if (size() == 0) {
    bad_input("data-empty", in_quotes(path_) + " holds no sample",
              "give a folder of JPEG, PNG, .npy, .pb or .raw files, or one .npy of samples stacked on its "
              "first axis");
  }
}

std::int64_t SampleSet::size() const {
  if (!stack_) return std::ssize(files_);
  return stack_->shape.empty() ? 0 : stack_->shape[0];
}

bool SampleSet::has_images() const {
  return std::any_of(files_.begin(), files_.end(),
                     [](const std::string& file) { return input_format(file) == InputFormat::Image; });
}

Tensor SampleSet::sample(std::int64_t index) const {
  ensure(index >= 0 && index < size(), "a sample's index is out of range");
  if (stack_) return fitted_to_slot(stacked_sample(index), path_);
  InputSlot any_batch = slot_;
  if (any_batch.shape.size() > 1 && input_format(files_[index]) == InputFormat::Raw) any_batch.shape[0] = -1;
  return fitted_to_slot(read_input_file(files_[index], any_batch, preprocessing_), files_[index]);
}

Tensor SampleSet::stacked_sample(std::int64_t index) const {
  NpyHeader one = *stack_;
  one.shape.erase(one.shape.begin());
  const std::size_t bytes = static_cast<std::size_t>(element_count(one.shape)) * size_of(one.type);
  if (whole_stack_) return {one.type, one.shape, whole_stack_->bytes().slice(index * bytes, bytes)};
  return decode_npy(one, read_file_part(path_, "data", one.data_offset + index * bytes, bytes), path_);
}

Tensor SampleSet::fitted_to_slot(const Tensor& sample, const std::string& path) const {
  Ints shape = sample.shape();
  if (shape.size() + 1 == slot_.shape.size()) shape.insert(shape.begin(), 1);
  bool fits = shape.size() == slot_.shape.size();
  for (std::size_t axis = 1; fits && axis < shape.size(); ++axis)
    fits = slot_.shape[axis] < 0 || slot_.shape[axis] == shape[axis];
  // Integers for a float input are most likely pixels that were never preprocessed.
  if (!fits || is_float(sample.type()) != is_float(slot_.type)) {
    bad_input("data-shape",
              fmt::format("a sample of {} is {} {}, but the input {} is {} {}", in_quotes(path),
                          shape_text(sample.shape()), name_of(sample.type()), in_quotes(slot_.name),
                          slot_shape_text(slot_), name_of(slot_.type)),
              "save the samples preprocessed, as the model takes them, or give a folder of images");
  }
  return sample.reshaped(shape).cast(slot_.type);
}

}  // namespace pumice::io
