#pragma once

#include <cstddef>
#include <span>

#include "core/codec/block_codec.h"

// A fused round of DCD-PSGD with a minmax codec, in two loops per block. It gives the same bits
// as the codec with kernels.h, whose five loops cannot keep the memory bus busy.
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
  std::size_t ahead;  ///< The distance in values to the caller's next block, for prefetching.
};

/// r += decode(diff);  x += the sum of weight * (r - p)
void mix_minmax(const MinMaxBlock& block);

/// What became of a block that was to be published.
enum class Published { kSent, kUnchanged, kWithheld, kNonFinite };

/// Mixes likewise, and then does  q = encode(x - p);  p += decode(q);  and with `drops_error` also
/// x = p. It writes `out` and p only if it returns kSent. `jump_limit` is as in RoundPlan.
Published publish_minmax(const MinMaxBlock& block, bool drops_error, float jump_limit,
                         std::byte* out);

}  // namespace rumor::cpu
