#pragma once

#include <fmt/format.h>

#include <string>

// Formats numbers for people to read.
namespace rumor::cli {

inline std::string fixed(double value, int digits) { return fmt::format("{:.{}f}", value, digits); }

inline std::string rounded(double value, int digits = 3) {
  return fmt::format("{:.{}g}", value, digits);
}

inline std::string size_text(double bytes) {
  if (bytes >= 1e9) return fixed(bytes / 1e9, 2) + " GB";
  return bytes >= 1e6 ? fixed(bytes / 1e6, 1) + " MB" : fixed(bytes / 1e3, 1) + " kB";
}

inline std::string time_text(double seconds) {
  if (seconds >= 1) return fixed(seconds, 1) + " s";
  return fixed(1000 * seconds, seconds < 0.01 ? 1 : 0) + " ms";
}

}  // namespace rumor::cli
