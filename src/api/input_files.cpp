#include "api/input_files.h"

#include "api/option_text.h"
#include "base/files.h"
#include "base/text.h"
#include "io/input_file.h"
#include "io/sample_set.h"
#include "runtime/inputs.h"

namespace pumice {

const io::InputSlot& input_meant(std::string_view flag, const std::string& name, const std::string& value,
                                 const std::vector<io::InputSlot>& inputs) {
  std::vector<std::string> names;
  for (const io::InputSlot& input : inputs) {
    if (input.name == name || (name.empty() && inputs.size() == 1)) return input;
    names.push_back(input.name);
  }
  if (!name.empty() || inputs.empty()) unknown_input(name.empty() ? value : name, names);
  bad_input("input-name", fmt::format("{} {} does not say which input it is for", flag, in_quotes(value)),
            fmt::format("write {} NAME=..., where NAME is one of {}", flag, printable(join(names, ", "))));
}

Assignment parse_assignment(std::string_view flag, const std::string& text,
                            const std::vector<io::InputSlot>& inputs) {
  const io::InputSlot* named = nullptr;
  for (const io::InputSlot& input : inputs) {
    if (text.starts_with(input.name + '=') && (named == nullptr || input.name.size() > named->name.size()))
      named = &input;
  }
  if (named != nullptr) return {named, text.substr(named->name.size() + 1)};
  const std::size_t equals = text.find('=');
  const bool has_name = equals != std::string::npos && !file_exists(text);
  return {&input_meant(flag, has_name ? text.substr(0, equals) : "", text, inputs), text};
}

Tensor parse_input_value(const io::InputSlot& input, const std::string& text) {
  std::optional<Tensor> list;
  if (const auto integers = parse_numbers<std::int64_t>(text, ",")) {
    list = int64_tensor({std::ssize(*integers)}, *integers);
  } else if (const auto reals = parse_numbers<float>(text, ","); reals && is_float(input.type)) {
    list = float_tensor({std::ssize(*reals)}, *reals);
  } else if (file_exists(text)) {
    Tensor value = io::read_input_file(text, input, {});
    check_input_type(input.name, input.type, value.type());
    return value;
  }
  const std::optional<Ints> shape = list ? io::shape_with_count(input, list->count()) : std::nullopt;
  if (!shape) {
    bad_input("usage",
              fmt::format("--value {} does not make the {} {} of the input {}", in_quotes(text),
                          io::slot_shape_text(input), name_of(input.type), in_quotes(input.name)),
              "give its numbers with commas between them, or the path of a .npy or .pb file");
  }
  return list->cast(input.type).reshaped(*shape);
}

io::Preprocessing preprocessing_from(const ImageOptions& image) {
  io::Preprocessing how;
  if (!image.preset.empty())
    how = parse_choice<io::Preprocessing>("--preprocess", image.preset,
                                          {{"imagenet", io::imagenet_preprocessing()}});
  if (image.crop_fraction != 0) {
    how.fit = io::ImageFit::Crop;
    how.crop_fraction = image.crop_fraction;
  }
  if (!image.fit.empty()) {
    how.fit = parse_choice<io::ImageFit>("--fit", image.fit,
                                         {{"stretch", io::ImageFit::Stretch},
                                          {"crop", io::ImageFit::Crop},
                                          {"letterbox", io::ImageFit::Letterbox}});
  }
  if (!image.interpolation.empty()) {
    how.interpolation = parse_choice<io::Interpolation>(
        "--interpolation", image.interpolation,
        {{"bilinear", io::Interpolation::Bilinear}, {"bicubic", io::Interpolation::Bicubic}});
  }
  if (!image.layout.empty()) {
    how.layout = parse_choice<io::ImageLayout>(
        "--layout", image.layout, {{"nchw", io::ImageLayout::Nchw}, {"nhwc", io::ImageLayout::Nhwc}});
  }
  if (image.scale) how.scale = image.scale;
  if (!image.mean.empty()) how.mean = image.mean;
  if (!image.deviation.empty()) how.deviation = image.deviation;
  how.bgr = image.bgr;
  how.frames = io::frame_format_named(image.frame_format);
  return how;
}

NamedTensors read_input_files(const std::vector<std::string>& files, const std::vector<io::InputSlot>& inputs,
                              const ImageOptions& image, const Notice& notice) {
  const io::Preprocessing preprocessing = preprocessing_from(image);
  std::map<std::string, std::vector<Tensor>> samples;
  for (const std::string& text : files) {
    const Assignment file = parse_assignment("--input", text, inputs);
    std::vector<Tensor>& batch = samples[file.input->name];
    batch.push_back(io::read_input_file(file.value, *file.input, preprocessing));
    // Wrong preprocessing gives a wrong answer and no error, so say what was done.
    if (notice && batch.size() == 1 && io::input_format(file.value) == io::InputFormat::Image) {
      notice(fmt::format("images for {} become {}: {}", in_quotes(file.input->name),
                         shape_text(batch.front().shape()),
                         io::preprocessing_text(*file.input, preprocessing)));
    }
  }
  NamedTensors tensors;
  for (const auto& [name, batch] : samples) tensors[name] = io::concatenate_samples(batch, name);
  return tensors;
}

OpenSamples open_samples(const std::string& flag, const std::vector<std::string>& paths,
                         const std::vector<io::InputSlot>& inputs, const ImageOptions& image,
                         const Notice& notice) {
  if (paths.empty())
    bad_input("usage", flag + " names no samples", "give a folder, or one .npy file of stacked samples");
  const io::Preprocessing preprocessing = preprocessing_from(image);
  std::map<std::string, io::SampleSet> sets;
  std::vector<std::string> files;
  for (const std::string& text : paths) {
    const Assignment data = parse_assignment(flag, text, inputs);
    const auto [entry, is_new] = sets.try_emplace(data.input->name, data.value, *data.input, preprocessing);
    if (!is_new)
      bad_input("usage", flag + " is given twice for " + in_quotes(entry->first),
                "put its samples in one folder");
    if (sets.size() == 1) files = entry->second.files();
    if (!notice) continue;
    if (const std::vector<std::string>& skipped = entry->second.skipped_files(); !skipped.empty())
      notice(fmt::format("{} has {} and leaves out {}, such as {}", flag,
                         counted(entry->second.size(), "sample"), counted(skipped.size(), "other file"),
                         in_quotes(skipped.front())));
    if (entry->second.has_images())
      notice(fmt::format("images for {} are {}", in_quotes(entry->first),
                         io::preprocessing_text(*data.input, preprocessing)));
  }
  const std::int64_t count = sets.begin()->second.size();
  for (const io::InputSlot& input : inputs) {
    const std::int64_t own = sets.contains(input.name) ? sets.at(input.name).size() : 0;
    if (own == count) continue;
    bad_input("data-count",
              fmt::format("{} has {} samples for {}, but {} for {}", flag, count,
                          in_quotes(sets.begin()->first), own, in_quotes(input.name)),
              "give " + flag + " NAME=PATH for each input, with as many samples in each");
  }
  const auto read = [sets = std::move(sets)](std::int64_t index) {
    NamedTensors sample;
    for (const auto& [name, set] : sets) sample[name] = set.sample(index);
    return sample;
  };
  return {{count, read}, std::move(files)};
}

}  // namespace pumice
