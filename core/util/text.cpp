#include "core/util/text.h"

#include <rumor/error.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numeric>

namespace rumor {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

template <typename Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const char* end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

}  // namespace

std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t kMostNames = 8;
  if (names.size() <= kMostNames) return join(names);
  const std::size_t more = names.size() - kMostNames;
  names.resize(kMostNames);
  return cat(join(names), " and ", more, " more");
}

std::string printable(std::string_view text, std::size_t limit) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  for (const char letter : text.substr(0, limit)) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      shown += {'\\', 'x', kDigits[code / 16], kDigits[code % 16]};
    } else {
      shown += letter;
    }
  }
  return text.size() > limit ? shown + "..." : shown;
}

std::string quote(std::string_view text) { return '"' + printable(text, 200) + '"'; }

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (;;) {
    const std::size_t end = text.find(separator);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  return parse<std::int64_t>(text);
}

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::string shortest(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

std::string suggest(std::string_view word, const std::vector<std::string_view>& choices) {
  const std::string lower = lowercase(word.substr(0, 64));
  std::string_view nearest;
  std::size_t least = std::min<std::size_t>(3, (lower.size() + 2) / 2);
  for (const std::string_view choice : choices) {
    if (const std::size_t distance = edit_distance(lower, choice); distance < least) {
      least = distance;
      nearest = choice;
    }
  }
  if (!nearest.empty()) return cat("Did you mean ", quote(nearest), "?");
  return cat("Choose from: ", printable(join(choices), 400), ".");
}

std::string parse_keyword(std::string_view subject, std::string_view text,
                          const std::vector<std::string_view>& choices) {
  std::string word = lowercase(trim(text));
  if (std::ranges::count(choices, word) > 0) return word;
  throw InvalidArgument(cat("unknown ", subject, " ", quote(text), ". ", suggest(word, choices)));
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace rumor
