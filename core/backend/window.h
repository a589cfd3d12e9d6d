#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace rumor {

/// A range of values in a flat copy.
struct Window {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// The range that a round's checksum covers, in a flat copy of `size` values. A checksum of all
/// values would cost as much as a round, so each round covers the next window.
inline Window window_of_round(std::size_t size, std::uint64_t round) {
  constexpr std::size_t kValues = 4096;
  if (size == 0) return {};
  const std::size_t offset = round % ((size + kValues - 1) / kValues) * kValues;
  return {offset, std::min(kValues, size - offset)};
}

}  // namespace rumor
