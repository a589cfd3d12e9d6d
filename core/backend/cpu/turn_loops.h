#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "core/backend/turn.h"

// The SIMD loops of pairwise gossip, which turn.h describes. Each runs on the best target that this
// CPU has, and gives the same bits on all of them.
namespace rumor::cpu {

/// The same block of each array.
struct TurnBlock {
  std::span<float> x;
  float* published;
  float* momentum;
  float* reference;   ///< Null without a partner.
  std::size_t ahead;  ///< The distance in values to the caller's next block, for prefetching.
};

/// The largest magnitude of x - p. It is NaN or Inf if one of the differences is.
float largest_progress(const TurnBlock& block);

/// Takes the outer step. If the block has a reference, it also writes diff = p - c.
void take_outer_step(const TurnBlock& block, const OuterStep& step, float* diff);

/// Runs an exchange on two decoded offers.
void exchange_values(const TurnBlock& block, const ExchangePlan& plan, const float* ours,
                     const float* theirs);

/// Like `exchange_values`, but it decodes two blocks of a minmax codec in the same loop. A block
/// may have up to kDefaultBlock values.
void exchange_minmax(const TurnBlock& block, const ExchangePlan& plan, unsigned bits,
                     const std::byte* ours, const std::byte* theirs);

}  // namespace rumor::cpu
