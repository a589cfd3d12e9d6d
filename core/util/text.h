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

/// Joins the first few names, and says how many more there are.
std::string some_of(std::vector<std::string> names);

/// Makes outside text safe for a terminal: escapes control characters, and cuts it at `limit`
/// bytes.
std::string printable(std::string_view text, std::size_t limit);

/// Puts text from a user or a peer in quotes, made printable, for use in a message.
std::string quote(std::string_view text);

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

/// These read the whole text, or return nothing. `parse_number` returns only finite values.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// The fewest digits that read back as this number.
std::string shortest(double number);

/// Returns the sentence to follow an unknown word. It names the closest choice, or else all of
/// them.
std::string suggest(std::string_view word, const std::vector<std::string_view>& choices);

/// Returns `text` in lower case if it is one of the choices. Otherwise throws InvalidArgument,
/// which calls it an unknown `subject`.
std::string parse_keyword(std::string_view subject, std::string_view text,
                          const std::vector<std::string_view>& choices);

/// The value of an environment variable, or "" if it is not set.
std::string environment_variable(const char* name);

}  // namespace rumor
