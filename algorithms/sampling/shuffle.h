#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "core/util/random.h"

namespace rumor {

/// Returns the sample at place `index` of a random order of `size` samples. The `key` picks the
/// order.
///
/// It needs no table, so a data set may have any size. It is a Feistel network over the next power
/// of 4, which is run again until the result is in range (Black and Rogaway, 2002).
inline std::uint64_t shuffled(std::uint64_t index, std::uint64_t size, std::uint64_t key) {
  constexpr std::uint64_t kRounds = 8;
  const auto half = static_cast<unsigned>(std::bit_width(size - 1) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    std::uint64_t left = index >> half;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round)
      left = std::exchange(right, (left + Random(key + round, right).next()) & mask);
    index = (left << half) | right;
  } while (index >= size);
  return index;
}

}  // namespace rumor
