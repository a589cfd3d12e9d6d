#include "topology/files/graph_file.h"

#include <rumor/error.h>

#include <cmath>
#include <span>

#include "core/util/text.h"
#include "topology/files/edge_table.h"
#include "topology/files/text_file.h"
#include "topology/yaml.h"

namespace rumor {
namespace {

constexpr std::string_view kGaps = " \t,;";
constexpr std::size_t kMaxWordBytes = 10'000;

struct GraphLine {
  const std::string* file;
  std::size_t number;
  std::vector<std::string_view> words;

  std::string place() const { return cat(*file, ":", number); }
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... problem) const {
    throw InvalidArgument(cat(place(), ": ", problem...));
  }
};

// A word ends at a separator or at one of `stops`, unless that is inside brackets or quotes.
std::size_t word_length(std::string_view text, std::string_view stops) {
  std::size_t depth = 0;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote != 0) {
      i += letter == '\\' ? 1 : 0;
      quote = letter == quote ? '\0' : quote;
    } else if ((letter == '\'' || letter == '"') && (depth > 0 || i == 0)) {
      quote = letter;
    } else if (depth == 0 && stops.find(letter) != std::string_view::npos) {
      return i;
    } else if (letter == '(' || letter == '{' || letter == '[') {
      ++depth;
    } else if ((letter == ')' || letter == '}' || letter == ']') && depth > 0) {
      --depth;
    }
  }
  return depth == 0 && quote == 0 ? text.size() : std::string_view::npos;
}

void read_words(std::string_view rest, GraphLine& line) {
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(kGaps), rest.size()));
    if (rest.empty() || rest[0] == '#') return;
    const std::size_t length = word_length(rest, " \t,;#");
    if (length == std::string_view::npos) line.refuse("a bracket or a quote is not closed.");
    if (length > kMaxWordBytes) line.refuse("a word has more than ", kMaxWordBytes, " bytes.");
    line.words.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
}

// In nested lists, as Python prints a matrix, a row ends at its bracket and not with its line.
std::vector<GraphLine> read_lines(std::string_view text, const std::string& file) {
  std::vector<GraphLine> lines;
  bool nested = false;
  bool open = false;
  std::size_t number = 0;
  for (std::string_view rest : split(text, '\n')) {
    ++number;
    nested = nested || (lines.empty() && trim(rest).starts_with('['));
    if (nested) rest = rest.substr(0, rest.find('#'));
    while (!rest.empty()) {
      const std::size_t end = std::min(nested ? rest.find_first_of("[]") : SIZE_MAX, rest.size());
      if (!open) lines.push_back({&file, number, {}});
      read_words(rest.substr(0, end), lines.back());
      open = nested && end == rest.size() && !lines.back().words.empty();
      if (lines.back().words.empty()) lines.pop_back();
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }
  return lines;
}

// Reads a number, a fraction, or NumPy's np.float64(0.5).
std::optional<double> parse_weight(std::string_view word) {
  if (word.size() > 2 && word[0] == '"' && word.back() == '"')
    word = word.substr(1, word.size() - 2);
  if (lowercase(word).starts_with("np.") && word.ends_with(')')) {
    word = word.substr(0, word.size() - 1).substr(word.find('(') + 1);
  }
  const std::size_t bar = word.find('/');
  if (bar == std::string_view::npos) return parse_number(word);
  const auto above = parse_number(word.substr(0, bar));
  const auto below = parse_number(word.substr(bar + 1));
  return above && below > 0 ? std::optional(*above / *below) : std::nullopt;
}

double read_weight(std::string_view word, const GraphLine& line) {
  const std::optional<double> weight = parse_weight(word);
  if (!weight) line.refuse("the weight ", quote(word), " is not a number.");
  return *weight;
}

std::string unquoted(std::string_view word) {
  std::string plain;
  for (const char letter : word) {
    if (letter != '\'' && letter != '"' && (letter != ' ' || word[0] != '(')) plain += letter;
  }
  return plain;
}

// Reads an edge's weight from a number or from a Python dict.
std::optional<double> read_edge_data(std::string_view word, const GraphLine& line) {
  if (!word.starts_with('{') || !word.ends_with('}')) return read_weight(word, line);
  for (std::string_view rest = word.substr(1, word.size() - 2); !rest.empty();) {
    const std::string_view item = trim(rest).substr(0, word_length(trim(rest), ":"));
    rest = trim(trim(rest).substr(std::min(item.size() + 1, trim(rest).size())));
    const std::string_view value = rest.substr(0, word_length(rest, ","));
    if (lowercase(unquoted(trim(item))) == "weight" && trim(value) != "None")
      return read_weight(trim(value), line);
    rest.remove_prefix(std::min(value.size() + 1, rest.size()));
  }
  return std::nullopt;
}

// Lines of up to three columns could be either a matrix or edges. But a connected stochastic matrix
// of that size has a fraction in its first two columns, and three edges among three nodes must name
// a node other than 0 and 1.
bool is_matrix(const std::vector<GraphLine>& lines, std::size_t peers) {
  const std::vector<std::string_view>& first = lines[0].words;
  const std::size_t numbers =
      std::ranges::count_if(first, [](auto word) { return parse_weight(word).has_value(); });
  if (first.size() > 3) return numbers + 1 >= first.size() && first.back()[0] != '{';
  if (numbers < first.size()) return false;
  bool fraction = false;
  bool small = true;
  for (const GraphLine& line : lines) {
    for (std::size_t i = 0; i < std::min<std::size_t>(2, line.words.size()); ++i) {
      const double value = parse_weight(line.words[i]).value_or(2);
      fraction = fraction || value != std::floor(value);
      small = small && value <= 1;
    }
  }
  return small && (fraction || (first.size() == 3 && lines.size() == 3 && peers != 2));
}

void read_matrix(const std::vector<GraphLine>& lines, GraphDraft& draft) {
  for (const GraphLine& line : lines) {
    if (line.words.size() == lines.size()) continue;
    line.refuse("this row has ", line.words.size(), " numbers, but the matrix has ", lines.size(),
                " rows. (An edge would be two nodes and at most a weight.)");
  }
  draft.add_ranks(lines.size(), lines[0].place());
  draft.set_directed();
  for (Rank row = 0; row < lines.size(); ++row) {
    for (Rank column = 0; column < lines.size(); ++column) {
      const double weight = read_weight(lines[row].words[column], lines[row]);
      if (weight != 0 || row == column) draft.add_edge(row, column, weight, lines[row].place());
    }
  }
}

void read_edge_list(std::span<const GraphLine> lines, GraphDraft& draft) {
  if (const auto count = parse_integer(lines[0].words[0]); count && lines[0].words.size() == 1) {
    if (*count < 1 || std::cmp_greater(*count, kMaxPeers)) {
      lines[0].refuse("the count of nodes is ", *count, ", but must be from 1 to ", kMaxPeers, ".");
    }
    draft.add_ranks(*count, lines[0].place());
    lines = lines.subspan(1);
  }
  for (const GraphLine& line : lines) {
    const std::vector<std::string_view>& words = line.words;
    if (words.size() < 2 || words.size() > 3 || words[1][0] == '{') {
      line.refuse(quote(join(words, " ")), " is no edge. Write two nodes and at most a weight, as ",
                  R"(in "0 1" or "0 1 0.25". A node's name cannot hold a space.)");
    }
    const std::string place = line.place();
    const std::size_t from = draft.node(unquoted(words[0]), place);
    draft.add_edge(from, draft.node(unquoted(words[1]), place),
                   words.size() == 3 ? read_edge_data(words[2], line) : std::nullopt, place);
  }
}

void read_table(const EdgeTable& table, const std::string& file, GraphDraft& draft) {
  if (table.is_matrix) draft.set_directed();
  for (const EdgeTable::Entry& entry : table.entries) {
    const GraphLine line = {&file, entry.line, {}};
    const std::size_t from = draft.node(unquoted(entry.from), line.place());
    const std::size_t to = draft.node(unquoted(entry.to), line.place());
    const auto weight =
        entry.weight.empty() ? std::nullopt : std::optional(read_weight(entry.weight, line));
    if (!table.is_matrix || weight.value_or(0) != 0 || from == to)
      draft.add_edge(from, to, weight, line.place());
  }
}

bool is_json(std::string_view text) {
  for (const std::string_view line : split(text, '\n')) {
    if (!trim(line).empty() && !trim(line).starts_with('#')) return trim(line).starts_with('{');
  }
  return false;
}

}  // namespace

GraphDraft read_graph_file(const std::filesystem::path& file, std::size_t peers) {
  const std::string name = file.string();
  const std::string text = read_text_file(file, kMaxGraphFileBytes);
  if (text.find('\0') != std::string::npos) {
    throw InvalidArgument(cat(name, ": this is UTF-16, or not text. Save it as UTF-8."));
  }
  if (is_json(text)) return read_node_link(parse_yaml_file(text, name));
  GraphDraft draft(name);
  if (const std::optional<EdgeTable> table = read_edge_table(text, name)) {
    read_table(*table, name, draft);
    return draft;
  }
  const std::vector<GraphLine> lines = read_lines(text, name);
  if (lines.empty()) throw InvalidArgument(cat(name, ": there is no edge in it."));
  is_matrix(lines, peers) ? read_matrix(lines, draft) : read_edge_list(lines, draft);
  return draft;
}

}  // namespace rumor
