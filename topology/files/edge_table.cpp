#include "topology/files/edge_table.h"

#include <rumor/error.h>

#include <algorithm>
#include <span>

#include "core/util/text.h"

namespace rumor {
namespace {

using Cells = std::vector<std::string>;

struct TableRow {
  std::size_t line = 0;
  Cells cells;
};

// With a space as the delimiter, several in a row count as one. The last cells are never empty.
Cells split_cells(std::string_view line, char delimiter) {
  Cells cells(1);
  bool is_quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == '#' && !is_quoted) {
      break;
    } else if (letter != delimiter || is_quoted) {
      cells.back() += letter;
    } else if (delimiter != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// The first row decides the delimiter, unless Excel's line "sep=;" precedes it.
std::vector<TableRow> split_rows(std::string_view text) {
  std::vector<TableRow> rows;
  std::optional<char> delimiter;
  for (std::size_t number = 0; const std::string_view line : split(text, '\n')) {
    ++number;
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    if (!delimiter && line.size() == 5 && lowercase(line).starts_with("sep=")) {
      delimiter = line[4];
      continue;
    }
    for (const char choice : {'\t', ';', ',', ' '}) {
      if (!delimiter && (choice == ' ' || line.find(choice) < line.find('#'))) delimiter = choice;
    }
    if (Cells cells = split_cells(line, *delimiter); !cells.empty())
      rows.push_back({number, std::move(cells)});
  }
  return rows;
}

// A sheet may start at any column.
void drop_empty_columns(std::vector<TableRow>& rows) {
  std::ptrdiff_t empty = PTRDIFF_MAX;
  for (const TableRow& row : rows) {
    const auto first = std::ranges::find_if_not(row.cells, &std::string::empty);
    empty = std::min(empty, first - row.cells.begin());
  }
  for (TableRow& row : rows) row.cells.erase(row.cells.begin(), row.cells.begin() + empty);
}

std::string with_decimal_point(std::string number) {
  std::ranges::replace(number, ',', '.');
  return number;
}

bool is_number(const std::string& cell) {
  return parse_number(with_decimal_point(cell)).has_value();
}

class Table {
 public:
  Table(Cells header, std::span<const TableRow> rows) : header_(std::move(header)), rows_(rows) {
    // R, and pandas when it prints, give the column of row names no heading at all.
    const auto is_longer = [this](const TableRow& it) {
      return it.cells.size() == header_.size() + 1;
    };
    if (source_column() && target_column() && !is_node(*source_column()) &&
        std::ranges::all_of(rows, is_longer))
      header_.insert(header_.begin(), "");
    while (first_ < header_.size() &&
           (header_[first_].empty() || lowercase(header_[first_]).starts_with("unnamed: ")))
      ++first_;
  }

  std::optional<EdgeTable> read(const std::string& file) const {
    if (header_.size() < first_ + 2) return std::nullopt;
    const auto from = source_column();
    const auto to = target_column();
    if (from && to && !is_node(*from) && !is_node(*to)) return read_edges(*from, *to, file);
    if (is_matrix()) return read_matrix();
    const auto is_heading = [this](std::size_t column) {
      return !is_number(header_[column]) && !is_node(column) && is_number(cell(rows_[0], column));
    };
    const bool has_header = (first_ > 0 && !cell(rows_[0], 0).empty()) ||
                            (is_heading(first_) && is_heading(first_ + 1)) ||
                            find({"weight"}) > first_ + 1;
    return has_header ? std::optional(read_edges(first_, first_ + 1, file)) : std::nullopt;
  }

 private:
  static std::string cell(const TableRow& row, std::size_t column) {
    return column < row.cells.size() ? row.cells[column] : "";
  }

  std::optional<std::size_t> find(const std::vector<std::string_view>& names) const {
    for (std::size_t column = first_; column < header_.size(); ++column) {
      if (std::ranges::count(names, lowercase(header_[column])) > 0) return column;
    }
    return std::nullopt;
  }

  std::optional<std::size_t> source_column() const {
    return find({"source", "from", "src", "u", "node1", "start"});
  }
  std::optional<std::size_t> target_column() const {
    return find({"target", "to", "dst", "dest", "destination", "v", "node2", "end"});
  }
  // pandas calls the third column 2 if it has no name.
  std::optional<std::size_t> weight_column() const { return find({"weight", "weights", "w", "2"}); }

  // In a connected graph, the first edge shares a node with a later one. A header does not.
  bool is_node(std::size_t column) const {
    return std::ranges::any_of(rows_, [&](const TableRow& row) {
      return std::ranges::count(row.cells, header_[column]) > 0;
    });
  }

  // A few edges between numbered nodes can look like a matrix. But they name a node above 1, and
  // no weight is that large.
  bool is_matrix() const {
    const auto names = std::span(header_).subspan(first_);
    const bool is_numbered = std::ranges::any_of(names, is_number);
    if (names.size() != rows_.size() || (is_numbered && first_ == 0)) return false;
    const bool may_be_edges = names.size() <= 3 && (is_numbered || first_ == 0);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (first_ > 0 && cell(rows_[i], first_ - 1) != names[i]) return false;
      for (std::size_t j = 0; j < names.size(); ++j) {
        const auto value = parse_number(with_decimal_point(cell(rows_[i], first_ + j)));
        if (!value || (may_be_edges && *value > 1)) return false;
      }
    }
    return true;
  }

  EdgeTable read_matrix() const {
    EdgeTable table = {.is_matrix = true};
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      for (std::size_t j = 0; j < rows_.size(); ++j) {
        table.entries.push_back({rows_[i].line, header_[first_ + i], header_[first_ + j],
                                 with_decimal_point(cell(rows_[i], first_ + j))});
      }
    }
    return table;
  }

  EdgeTable read_edges(std::size_t from, std::size_t to, const std::string& file) const {
    EdgeTable table;
    const std::optional<std::size_t> weight = weight_column();
    for (const TableRow& row : rows_) {
      if (cell(row, from).empty() || cell(row, to).empty() || row.cells.size() > header_.size()) {
        throw InvalidArgument(cat(file, ":", row.line, ": this row does not fit the header ",
                                  quote(join(header_)),
                                  ". Give two nodes, and at most one value per column."));
      }
      table.entries.push_back({row.line, cell(row, from), cell(row, to),
                               weight ? with_decimal_point(cell(row, *weight)) : ""});
    }
    return table;
  }

  Cells header_;
  std::span<const TableRow> rows_;
  std::size_t first_ = 0;  // The first column after those that only number the rows.
};

}  // namespace

std::optional<EdgeTable> read_edge_table(std::string_view text, const std::string& file) {
  std::vector<TableRow> rows = split_rows(text);
  if (rows.size() < 2) return std::nullopt;
  drop_empty_columns(rows);
  return Table(rows[0].cells, std::span(rows).subspan(1)).read(file);
}

}  // namespace rumor
