#pragma once

#include <string>
#include <string_view>

#include "core/util/text.h"

namespace rumor::cli {

/// Escapes outside text for HTML or SVG. The result is safe in an element, and in an attribute with
/// either kind of quotes.
inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text, 1000)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? cat("&#", static_cast<int>(letter), ";") : std::string(1, letter);
  }
  return safe;
}

}  // namespace rumor::cli
