#include "report/classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "base/numbers.h"
#include "base/text.h"

namespace pumice::report {
namespace {

std::string_view trimmed_label(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::vector<double> class_probabilities(std::span<const float> scores) {
  std::vector<double> values(scores.begin(), scores.end());
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  if (!std::isfinite(sum)) {
    throw Error(ErrorKind::RunFailed, "scores-not-finite", "the model's scores hold a NaN or an infinity",
                "check the input and its preprocessing, and try --precision fp32");
  }
  if (std::abs(sum - 1) < 0.01 && *std::min_element(values.begin(), values.end()) >= 0) return values;
  const double highest = *std::max_element(values.begin(), values.end());
  double total = 0;
  for (double& value : values) total += value = std::exp(value - highest);
  for (double& value : values) value /= total;
  return values;
}

/// The length of the last axis that is not 1.
std::size_t class_count(const Tensor& scores) {
  const auto axis = std::find_if(scores.shape().rbegin(), scores.shape().rend(),
                                 [](std::int64_t size) { return size != 1; });
  return axis == scores.shape().rend() ? 1 : *axis;
}

}  // namespace

std::vector<std::string> parse_labels(std::string_view text, const std::string& path) {
  if (text.find('\0') != std::string_view::npos) {
    bad_input("labels-format", fmt::format("the labels {} are not UTF-8 text", in_quotes(path)),
              "save them as UTF-8, with one label on each line");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<std::string> labels;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trimmed_label(text.substr(0, end));
    if (!line.empty()) labels.emplace_back(trimmed_label(line.substr(line.rfind('\t') + 1)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return labels;
}

std::string top_classes_text(const Tensor& scores, const std::vector<std::string>& labels, int top,
                             const std::vector<std::string>& samples) {
  const std::size_t classes = class_count(scores);
  if (classes == 0 || (labels.size() != classes && labels.size() != classes + 1)) {
    bad_input("labels-count",
              fmt::format("there are {} labels, but the model's first output is {}, which has {} classes",
                          labels.size(), shape_text(scores.shape()), classes),
              "give a text file with one label on each line, in the order of the classes");
  }
  const std::vector<float> values = to_floats(scores);
  const std::size_t rows = values.size() / classes, first_label = labels.size() - classes;
  std::string text;
  for (std::size_t row = 0; row < rows; ++row) {
    const auto probabilities = class_probabilities(std::span(values).subspan(row * classes, classes));
    std::vector<std::size_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return probabilities[a] > probabilities[b]; });
    order.resize(std::min<std::size_t>(top, classes));
    if (rows > 1)
      text += (samples.size() == rows ? printable(samples[row]) : fmt::format("sample {}", row)) + '\n';
    for (const std::size_t index : order) {
      text += fmt::format("{:6.2f}%  {} (class {})\n", 100 * probabilities[index],
                          printable(labels[first_label + index]), index);
    }
  }
  return text;
}

}  // namespace pumice::report
