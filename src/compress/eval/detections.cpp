#include "compress/eval/detections.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace pumice::eval {
namespace {

using BoxForm = DetectionLayout::Boxes;
using ScoreForm = DetectionLayout::Scores;

/// COCO's own limits.
constexpr float kLeastScore = 0.001f;
constexpr std::size_t kMostDetections = 100;
/// Boxes whose numbers are all below this are not in pixels.
constexpr float kLargestShare = 2;

/// The values of some fields, with the rows of all the images one after the other.
class FieldTable {
 public:
  FieldTable(const Outputs& outputs, const Fields& fields)
      : fields_(fields),
        values_(to_floats(outputs[fields.output])),
        run_(fields.is_transposed ? outputs[fields.output].shape().back() : 1) {}

  std::int64_t rows() const { return std::ssize(values_) / fields_.width; }
  float at(std::int64_t row, std::int64_t field = 0) const {
    return values_[(row / run_ * fields_.width + fields_.first + field) * run_ + row % run_];
  }
  std::int64_t best_field(std::int64_t row, std::int64_t count) const {
    std::int64_t best = 0;
    for (std::int64_t field = 1; field < count; ++field)
      if (at(row, field) > at(row, best)) best = field;
    return best;
  }
  template <class Test>
  bool all_rows(Test test) const {
    for (std::int64_t row = 0; row < rows(); ++row)
      if (!test(row)) return false;
    return true;
  }
  bool holds_shares(std::int64_t field) const {
    return all_rows([&](std::int64_t row) { return at(row, field) >= 0 && at(row, field) <= 1.001f; });
  }
  bool holds_whole_numbers(std::int64_t field) const {
    return all_rows([&](std::int64_t row) { return at(row, field) == std::floor(at(row, field)); });
  }

 private:
  Fields fields_;
  std::vector<float> values_;
  std::int64_t run_;
};

struct GridCell {
  float x, y, stride;
};

std::vector<GridCell> grid_cells(ImageSize image) {
  std::vector<GridCell> cells;
  for (const std::int64_t stride : {8, 16, 32})
    for (std::int64_t y = 0; y < image.height / stride; ++y)
      for (std::int64_t x = 0; x < image.width / stride; ++x)
        cells.push_back({static_cast<float>(x), static_cast<float>(y), static_cast<float>(stride)});
  return cells;
}

/// False if the numbers are no boxes.
bool find_box_form(const Outputs& outputs, ImageSize image, DetectionLayout& layout) {
  constexpr float kLargestCellValue = 16;
  const FieldTable boxes(outputs, layout.boxes);
  const auto are_below = [&](float limit) {
    return boxes.all_rows([&](std::int64_t row) {
      return std::max({boxes.at(row, 0), boxes.at(row, 1), boxes.at(row, 2), boxes.at(row, 3)}) < limit;
    });
  };
  const bool has_sizes =
      boxes.all_rows([&](std::int64_t row) { return boxes.at(row, 2) >= 0 && boxes.at(row, 3) >= 0; });
  const bool has_corners = boxes.all_rows([&](std::int64_t row) {
    return boxes.at(row, 2) >= boxes.at(row, 0) && boxes.at(row, 3) >= boxes.at(row, 1);
  });
  const std::int64_t rows = boxes.rows() / std::max<std::int64_t>(outputs[layout.boxes.output].shape()[0], 1);
  if (layout.objectness && rows == std::ssize(grid_cells(image)) && are_below(kLargestCellValue) &&
      !(has_sizes && are_below(kLargestShare))) {
    layout.box_form = BoxForm::Cells;
    return true;
  }
  layout.box_form = has_corners || layout.labels ? BoxForm::Corners : BoxForm::Centres;
  // A list of detections may be empty, or all padding.
  layout.is_in_pixels = !are_below(kLargestShare) || are_below(1e-6f);
  return has_corners || has_sizes || layout.labels;
}

/// One output whose rows hold a box and then scores, as a YOLO's do. Masks or key points may follow.
std::optional<DetectionLayout> joined_layout(const Outputs& outputs) {
  const Ints& shape = outputs[0].shape();
  if (shape.size() != 3 || outputs[0].count() == 0 || std::min(shape[1], shape[2]) < 5) return std::nullopt;
  const bool is_transposed = shape[1] < shape[2];
  const std::int64_t width = std::min(shape[1], shape[2]);
  const auto fields = [&](std::int64_t first, std::int64_t count) {
    return Fields{0, width, first, count, is_transposed};
  };
  const FieldTable all(outputs, fields(0, width));
  std::int64_t end = 4;
  while (end < width && all.holds_shares(end)) ++end;
  if (end == 4) return std::nullopt;
  DetectionLayout layout{fields(0, 4), fields(4, end - 4)};
  if (width == 6 && all.holds_whole_numbers(5)) {
    layout.scores = fields(4, 1);
    layout.labels = fields(5, 1);
  } else if (!is_transposed && end > 5) {
    // Most rows hold no object. Beside an objectness, their classes have high scores all the same.
    const FieldTable classes(outputs, fields(5, end - 5));
    Mean best;
    for (std::int64_t row = 0; row < classes.rows(); ++row)
      best.add(classes.at(row, classes.best_field(row, end - 5)));
    if (best.value() < 0.1) return layout;
    layout.objectness = fields(4, 1);
    layout.scores = fields(5, end - 5);
  }
  return layout;
}

void find_score_form(const Outputs& outputs, DetectionLayout& layout) {
  const FieldTable scores(outputs, layout.scores);
  const std::int64_t classes = layout.scores.count;
  bool are_shares = true;
  for (std::int64_t field = 0; field < classes; ++field)
    are_shares = are_shares && scores.holds_shares(field);
  if (are_shares) return;
  // DETR's last class stands for no object, which is what most rows hold.
  Mean is_last;
  for (std::int64_t row = 0; row < scores.rows(); ++row)
    is_last.add(scores.best_field(row, classes) == classes - 1);
  layout.score_form = classes > 1 && is_last.value() > 0.5 ? ScoreForm::Softmax : ScoreForm::Sigmoid;
}

/// The boxes are one output. Others give the scores of all the classes, or one score and a class.
std::optional<DetectionLayout> separate_layout(const Outputs& outputs, std::size_t place) {
  const Tensor& boxes = outputs[place];
  if (boxes.rank() < 2 || boxes.shape().back() != 4 || !is_float(boxes.type())) return std::nullopt;
  DetectionLayout layout{.boxes = {place, 4, 0, 4}};
  std::optional<Fields> scores;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    if (index == layout.boxes.output || output.rank() == 0) continue;
    if (output.count() * 4 == boxes.count() && output.rank() < boxes.rank()) {
      const FieldTable values(outputs, {index});
      const bool is_score =
          is_float(output.type()) && values.holds_shares(0) && (!scores || !values.holds_whole_numbers(0));
      if (is_score && scores) layout.labels = scores;
      (is_score ? scores : layout.labels) = Fields{index};
    } else if (!scores && output.rank() == 3 && is_float(output.type()) && output.count() > 0 &&
               output.shape()[0] * output.shape()[1] * 4 == boxes.count()) {
      scores = Fields{index, output.shape()[2], 0, output.shape()[2]};
    }
  }
  if (!scores) return std::nullopt;
  layout.scores = *scores;
  find_score_form(outputs, layout);
  return layout;
}

float score_of(const FieldTable& scores, std::int64_t row, std::int64_t label,
               const DetectionLayout& layout) {
  const float own = scores.at(row, label);
  if (layout.score_form == ScoreForm::Plain) return own;
  if (layout.score_form == ScoreForm::Sigmoid) return 1 / (1 + std::exp(-own));
  float sum = 0;
  for (std::int64_t field = 0; field < layout.scores.count; ++field)
    sum += std::exp(scores.at(row, field) - own);
  return 1 / sum;
}

Box box_of(std::array<float, 4> v, const GridCell* cell, ImageSize image, const DetectionLayout& layout) {
  if (cell != nullptr)
    v = {(v[0] + cell->x) * cell->stride, (v[1] + cell->y) * cell->stride, std::exp(v[2]) * cell->stride,
         std::exp(v[3]) * cell->stride};
  if (layout.box_form != BoxForm::Corners)
    v = {v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
  const float width = layout.is_in_pixels ? static_cast<float>(image.width) : 1,
              height = layout.is_in_pixels ? static_cast<float>(image.height) : 1;
  return {v[0] / width, v[1] / height, v[2] / width, v[3] / height};
}

std::vector<Detection> without_overlaps(std::vector<Detection> all, float most_iou) {
  std::ranges::stable_sort(all, std::greater<>(), &Detection::score);
  std::vector<Detection> kept;
  for (const Detection& each : all) {
    const auto hides = [&](const Detection& better) {
      return better.label == each.label && better.box.iou(each.box) > most_iou;
    };
    if (kept.size() < kMostDetections && std::ranges::none_of(kept, hides)) kept.push_back(each);
  }
  return kept;
}

}  // namespace

float Box::area() const { return std::max(right - left, 0.0f) * std::max(bottom - top, 0.0f); }

float Box::intersection(const Box& other) const {
  return Box{std::max(left, other.left), std::max(top, other.top), std::min(right, other.right),
             std::min(bottom, other.bottom)}
      .area();
}

float Box::iou(const Box& other) const {
  const float shared = intersection(other);
  return shared > 0 ? shared / (area() + other.area() - shared) : 0;
}

std::optional<DetectionLayout> DetectionLayout::of(const Outputs& outputs, ImageSize image) {
  for (std::size_t place = 0; place < outputs.size(); ++place)
    if (auto layout = separate_layout(outputs, place); layout && find_box_form(outputs, image, *layout))
      return layout;
  std::optional<DetectionLayout> layout = joined_layout(outputs);
  return layout && find_box_form(outputs, image, *layout) ? layout : std::nullopt;
}

std::int64_t DetectionLayout::classes() const {
  return labels ? 0 : scores.count - (score_form == Scores::Softmax ? 1 : 0);
}

std::string DetectionLayout::text() const {
  constexpr std::array kBoxes{"corners", "centres and sizes", "YOLOX's offsets within grid cells"};
  constexpr std::array kScores{"scores", "logits, for a sigmoid,", "logits, for a softmax,"};
  return fmt::format("boxes as {}{}, with {}{}", kBoxes.at(static_cast<int>(box_form)),
                     box_form == Boxes::Cells ? ""
                     : is_in_pixels           ? " in pixels"
                                              : " from 0 to 1",
                     objectness ? "an objectness and " : "",
                     labels ? "a score and a class"
                            : fmt::format("the {} of {} class{}", kScores.at(static_cast<int>(score_form)),
                                          classes(), classes() == 1 ? "" : "es"));
}

std::vector<std::vector<Detection>> DetectionLayout::read(const Outputs& outputs, std::int64_t images,
                                                          ImageSize image, float most_iou) const {
  const FieldTable box_values(outputs, boxes), score_values(outputs, scores);
  std::optional<FieldTable> objectness_values, label_values;
  if (objectness) objectness_values.emplace(outputs, *objectness);
  if (labels) label_values.emplace(outputs, *labels);
  const std::vector<GridCell> cells = box_form == Boxes::Cells ? grid_cells(image) : std::vector<GridCell>();
  const std::int64_t rows = std::min({box_values.rows(), score_values.rows(),
                                      label_values ? label_values->rows() : box_values.rows()}) /
                            images;
  std::vector<std::vector<Detection>> found(images);
  for (std::int64_t row = 0; row < rows * images; ++row) {
    const std::int64_t best = score_values.best_field(row, classes());
    const float score =
        score_of(score_values, row, best, *this) * (objectness_values ? objectness_values->at(row) : 1);
    if (!(score >= kLeastScore)) continue;
    const GridCell* cell = cells.empty() ? nullptr : &cells[row % rows % cells.size()];
    const std::array numbers{box_values.at(row, 0), box_values.at(row, 1), box_values.at(row, 2),
                             box_values.at(row, 3)};
    found[row / rows].push_back({box_of(numbers, cell, image, *this),
                                 label_values ? static_cast<std::int64_t>(label_values->at(row)) : best,
                                 score});
  }
  // A model that names one class for each box has removed the overlaps that it wants to.
  for (std::vector<Detection>& list : found) list = without_overlaps(std::move(list), labels ? 1 : most_iou);
  return found;
}

}  // namespace pumice::eval
