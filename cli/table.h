#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

namespace rumor::cli {

using TableRow = std::vector<std::string>;

/// Aligns the rows in columns. The last cell of a row does not widen its column.
inline std::string align(const std::vector<TableRow>& rows) {
  std::vector<std::size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += fmt::format("{:<{}}", row[i], widths[i] + 2);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace rumor::cli
