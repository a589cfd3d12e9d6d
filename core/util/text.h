#pragma once

#include <cstdint>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace rumor {

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

template <typename Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += cat(before, item);
    before = separator;
  }
  return text;
}

/// Text from outside, made fit for a terminal: control characters escaped, and cut at `limit`.
std::string printable(std::string_view text, std::size_t limit);

/// A user's or peer's word as it appears in a message.
std::string quote(std::string_view text);

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

/// These read the whole text, or return nothing. `parse_number` returns only finite values.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// The fewest digits that read back as this number.
std::string shortest(double number);

/// The sentence that follows an unknown word: the likely choice, or else all of them.
std::string suggest(std::string_view word, const std::vector<std::string_view>& choices);

/// Returns `text` in lower case if it is one of the choices. Otherwise throws InvalidArgument,
/// which calls it an unknown `subject`.
std::string parse_keyword(std::string_view subject, std::string_view text,
                          const std::vector<std::string_view>& choices);

/// The value of an environment variable, or "" if it is not set.
std::string environment_variable(const char* name);

}  // namespace rumor
