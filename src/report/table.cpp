#include "report/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace pumice::report {
namespace {

constexpr std::size_t kParagraphWidth = 110;

bool starts_character(char byte) { return (static_cast<std::uint8_t>(byte) & 0xc0) != 0x80; }

std::size_t character_count(std::string_view text) {
  return std::count_if(text.begin(), text.end(), starts_character);
}

std::size_t offset_of_character(std::string_view text, std::size_t index) {
  for (std::size_t offset = 0; offset < text.size(); ++offset) {
    if (starts_character(text[offset]) && index-- == 0) return offset;
  }
  return text.size();
}

}  // namespace

std::string table_text(const std::vector<Column>& columns,
                       const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::vector<std::string>> lines;
  if (std::any_of(columns.begin(), columns.end(),
                  [](const Column& column) { return !column.heading.empty(); })) {
    lines.emplace_back();
    for (const Column& column : columns) lines.back().push_back(column.heading);
  }
  lines.insert(lines.end(), rows.begin(), rows.end());

  std::vector<std::size_t> widths(columns.size());
  for (auto& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      cells[i] = printable(cells[i]);
      widths.at(i) = std::max(widths.at(i), character_count(cells[i]));
    }
  }
  std::string text;
  for (const auto& cells : lines) {
    std::string line;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(widths[i] - character_count(cells[i]), ' ');
      line += (columns[i].align == Align::Left ? cells[i] + padding : padding + cells[i]) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string shortened(std::string_view text, std::size_t width) {
  const std::size_t length = character_count(text);
  if (length <= width) return std::string(text);
  const std::size_t tail = (width - 3) / 3, head = width - 3 - tail;
  return fmt::format("{}...{}", text.substr(0, offset_of_character(text, head)),
                     text.substr(offset_of_character(text, length - tail)));
}

std::string paragraph(std::string_view lead, std::string_view text) {
  const std::string words = printable(text), indent(character_count(lead), ' ');
  const std::size_t room = kParagraphWidth - std::min(indent.size(), kParagraphWidth / 2);
  std::string result(lead);
  std::string_view rest = words;
  while (rest.size() > room) {
    std::size_t space = rest.rfind(' ', room);
    // A command stays on one line, to be copied.
    const std::string_view line = rest.substr(0, space);
    if (const std::size_t command = line.rfind(" `"); command != std::string_view::npos &&
                                                      line.find('`', command + 2) == std::string_view::npos &&
                                                      rest.find('`', command + 2) <= command + room)
      space = command;
    if (space == std::string_view::npos) space = rest.find(' ');
    if (space == std::string_view::npos) break;
    result += fmt::format("{}\n{}", rest.substr(0, space), indent);
    rest.remove_prefix(space + 1);
  }
  return result + std::string(rest) + '\n';
}

std::string time_text(double ms) {
  double value = ms;
  std::string_view unit = "ms";
  if (ms < 0.9995) {
    value = ms * 1000;
    unit = "us";
  } else if (ms >= 999.5) {
    value = ms / 1000;
    unit = "s";
  }
  const int decimals = (value < 99.95 ? 1 : 0) + (value < 9.995 ? 1 : 0);
  return fmt::format("{:.{}f} {}", value, decimals, unit);
}

}  // namespace pumice::report
