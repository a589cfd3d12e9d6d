#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "core/util/portable.h"

namespace rumor {

/// A window's checksum is the sum of these terms, so its values may be taken in any order, by any
/// number of threads. `index` counts from the start of the window.
RUMOR_PORTABLE inline std::uint64_t checksum_term(std::uint64_t index, float value) {
  const std::uint64_t product =
      ((index << 32) | std::bit_cast<std::uint32_t>(value)) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 32);
}

inline std::uint64_t window_checksum(std::span<const float> values) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < values.size(); ++i) sum += checksum_term(i, values[i]);
  return sum;
}

}  // namespace rumor
