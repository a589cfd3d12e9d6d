#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "core/codec/block_codec.h"

// The round of `low_precision` with minmax8 or minmax4, in two loops a block. It gives the bits of
// the codec and of kernels.h, whose five loops cannot keep memory busy.
namespace rumor::cpu {

struct MinMaxPull {
  float* replica;
  float weight;
  const std::byte* diff;  ///< An encoded block, or null if the replica is up to date.
};

struct MinMaxBlock {
  static constexpr std::size_t kMostPulls = 8;
  static bool takes(std::size_t count, std::size_t pulls) {
    return count <= kDefaultBlock && count % 16 == 0 && pulls <= kMostPulls;
  }

  std::span<float> x;
  float* published;
  std::span<const MinMaxPull> pulls;
  unsigned bits;
  std::size_t ahead;  ///< The caller's next block lies this many values on.
};

/// r += decode(diff);  x += the sum of weight * (r - p)
void mix_minmax(const MinMaxBlock& block);

/// The same, then q = encode(x - p);  p += decode(q);  x = p. Returns the bytes of q, which are 0
/// if it is all zero; or nothing if it is not finite, and p has not changed.
std::optional<std::size_t> publish_minmax(const MinMaxBlock& block, std::byte* out);

}  // namespace rumor::cpu
