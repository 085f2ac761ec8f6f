// Text laid out for a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pumice::report {

enum class Align : std::uint8_t { Left, Right };

struct Column {
  std::string heading;
  Align align = Align::Left;
};

/// Cells pass through printable(). If no column has a heading, there is no line of headings.
std::string table_text(const std::vector<Column>& columns, const std::vector<std::vector<std::string>>& rows);

/// At most `width` characters, with "..." for what is left out of the middle.
std::string shortened(std::string_view text, std::size_t width);

/// Lines that fit a terminal. The first starts with `lead`, and the others are indented as far.
std::string paragraph(std::string_view lead, std::string_view text);

/// Three significant digits, in the unit that suits: "12.3 us", "1.23 ms", "1.23 s".
std::string time_text(double ms);

}  // namespace pumice::report
