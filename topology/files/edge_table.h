#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rumor {

/// The edges in a table with a header row, as spreadsheets, pandas and R save it.
struct EdgeTable {
  struct Entry {
    std::size_t line = 0;
    std::string from;
    std::string to;
    std::string weight;  ///< Empty if it has none.
  };

  std::vector<Entry> entries;
  bool is_matrix = false;  ///< The header names the nodes, and each cell is an entry.
};

/// Returns nothing unless the text starts with a header row. Throws InvalidArgument, with `file`
/// and the line, for a row that does not fit the header.
std::optional<EdgeTable> read_edge_table(std::string_view text, const std::string& file);

}  // namespace rumor
