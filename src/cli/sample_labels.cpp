#include "cli/sample_labels.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "io/npy.h"

namespace pumice::cli {
namespace {

[[noreturn]] void bad_labels(const std::string& path, const std::string& fault) {
  bad_input("labels-format", fmt::format("the labels {} {}", in_quotes(path), fault),
            "give a .npy of integers, or UTF-8 text with one class number on each line, in the order of the "
            "samples");
}

/// Takes the text up to the first of `separators` off `text`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

Ints whole_numbers_in(std::string_view line) {
  Ints numbers;
  while (!line.empty()) {
    const std::string_view field = take_until(line, " \t,;\"");
    std::int64_t number = 0;
    const auto parsed = std::from_chars(field.data(), field.data() + field.size(), number);
    if (parsed.ec == std::errc() && parsed.ptr == field.data() + field.size()) numbers.push_back(number);
  }
  return numbers;
}

Ints labels_in_text(std::string_view text, const std::string& path) {
  if (text.find('\0') != std::string_view::npos) bad_labels(path, "are not UTF-8 text");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  Ints labels;
  for (bool is_first = true; !text.empty();) {
    const std::string_view line = take_until(text, "\r\n");
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const Ints numbers = whole_numbers_in(line);
    if (numbers.size() == 1) {
      labels.push_back(numbers[0]);
    } else if (!is_first || !numbers.empty()) {
      bad_labels(
          path, fmt::format("have {} numbers on the line {}", numbers.size(), in_quotes(line.substr(0, 80))));
    }
    is_first = false;
  }
  return labels;
}

}  // namespace

Ints read_sample_labels(const std::string& path) {
  const Bytes file = read_file(path, "file of labels");
  Ints labels;
  if (io::starts_like_npy(file.text())) {
    const Tensor stored = io::parse_npy(file, path);
    labels = to_ints(stored);
    if (to_floats(stored) != std::vector<float>(labels.begin(), labels.end()))
      bad_labels(path, "are not whole numbers");
  } else {
    labels = labels_in_text(file.text(), path);
  }
  if (labels.empty()) bad_labels(path, "are empty");
  return labels;
}

}  // namespace pumice::cli
