#include "frontend/coco_labels.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"

namespace pumice {
namespace {

struct CocoImage {
  std::string name;
  double width = 0, height = 0;
  /// Their sides are shares of the image's.
  std::vector<LabelledBox> boxes;
};

struct CocoFile {
  std::vector<CocoImage> images;
  std::vector<std::int64_t> categories;
};

std::string stem_of(std::string path) {
  std::ranges::replace(path, '\\', '/');
  return std::filesystem::path(path).stem();
}

CocoFile parse_coco(std::string_view text) {
  const auto json = nlohmann::json::parse(text);
  CocoFile file;
  // Some tools number their images, and others name them.
  std::map<std::string, std::size_t> places;
  for (const auto& image : json.at("images")) {
    places[image.at("id").dump()] = file.images.size();
    file.images.push_back({stem_of(image.at("file_name")), image.at("width"), image.at("height")});
  }
  for (const auto& category : json.at("categories")) file.categories.push_back(category.at("id"));
  std::ranges::sort(file.categories);
  for (const auto& object : json.at("annotations")) {
    const auto place = places.find(object.at("image_id").dump());
    if (place == places.end()) continue;
    CocoImage& image = file.images[place->second];
    const auto [x, y, width, height] = object.at("bbox").get<std::array<double, 4>>();
    const nlohmann::json crowd = object.value("iscrowd", nlohmann::json());
    image.boxes.push_back({static_cast<float>(x / image.width), static_cast<float>(y / image.height),
                           static_cast<float>((x + width) / image.width),
                           static_cast<float>((y + height) / image.height), object.at("category_id"),
                           crowd.is_boolean() ? crowd.get<bool>() : crowd == 1});
  }
  return file;
}

/// A crop or a letterbox scales the image about its centre.
std::vector<LabelledBox> boxes_in_input(const CocoImage& image, const io::Preprocessing& how, double width,
                                        double height) {
  if (how.fit == io::ImageFit::Stretch) return image.boxes;
  const double across = width / image.width, down = height / image.height;
  const double scale =
      how.fit == io::ImageFit::Crop ? std::max(across, down) / how.crop_fraction : std::min(across, down);
  const auto move = [&](float& side, double filling_scale) {
    side = static_cast<float>(std::clamp(0.5 + (side - 0.5) * scale / filling_scale, 0.0, 1.0));
  };
  std::vector<LabelledBox> boxes = image.boxes;
  for (LabelledBox& box : boxes) {
    move(box.left, across);
    move(box.right, across);
    move(box.top, down);
    move(box.bottom, down);
  }
  std::erase_if(boxes, [](const LabelledBox& box) { return box.left == box.right || box.top == box.bottom; });
  return boxes;
}

std::vector<CocoImage> images_of_samples(const CocoFile& file, const std::vector<std::string>& sample_files,
                                         const std::string& path) {
  std::multimap<std::string, const CocoImage*> by_name;
  for (const CocoImage& image : file.images) by_name.emplace(image.name, &image);
  std::vector<CocoImage> images;
  for (const std::string& sample : sample_files) {
    if (const std::size_t count = by_name.count(stem_of(sample)); count != 1)
      bad_input("labels-count",
                fmt::format("the labels {} have {} images with the name of {}", in_quotes(path), count,
                            in_quotes(sample)),
                "give samples that the file lists, each under a name of its own");
    images.push_back(*by_name.find(stem_of(sample))->second);
  }
  return images;
}

}  // namespace

Labels read_coco_labels(const std::string& path, const std::vector<std::string>& sample_files,
                        const io::Preprocessing& how, std::int64_t input_width, std::int64_t input_height) {
  const auto refuse = [&](const std::string& cause) {
    bad_input("labels-format",
              fmt::format("the labels {} are not in COCO's form: {}", in_quotes(path), cause),
              R"(give a JSON file with "images", "annotations" and "categories")");
  };
  CocoFile file;
  try {
    file = parse_coco(read_file(path, "file of labels").text());
  } catch (const nlohmann::json::exception& error) {
    refuse(printable(std::string_view(error.what()).substr(0, 200)));
  }
  if (file.images.empty()) refuse("they list no image");
  Labels labels{.categories = file.categories};
  for (const CocoImage& image :
       sample_files.empty() ? file.images : images_of_samples(file, sample_files, path)) {
    if (!(image.width > 0 && image.height > 0)) refuse(in_quotes(image.name) + " has no size");
    labels.boxes.push_back(
        boxes_in_input(image, how, static_cast<double>(input_width), static_cast<double>(input_height)));
  }
  return labels;
}

}  // namespace pumice
