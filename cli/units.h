#pragma once

#include <iomanip>
#include <string>

#include "core/util/text.h"

// Numbers for people.
namespace rumor::cli {

inline std::string fixed(double value, int digits) {
  return cat(std::fixed, std::setprecision(digits), value);
}

inline std::string rounded(double value, int digits = 3) {
  return cat(std::setprecision(digits), value);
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
