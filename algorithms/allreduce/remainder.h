#pragma once

#include <span>
#include <vector>

#include "algorithms/allreduce/partial_aggregate.h"

// The option `remainder` under `allreduce`, for the codecs that round values at each level of the
// tree and have no error memory of their own.
//
// A peer's remainder r is all that its subtree put in, less what it passed on:
//
//     r = (r + g) + the children's sums - the sum that went to the parent
//
// So it also holds what was lost when the peer encoded the mean again. A plain error memory would
// not, and small values would vanish at the first parent.
namespace rumor {

/// Whether `remainder: keep` applies to this codec.
bool needs_remainder(const Schedule& schedule, const BlockCodec& codec);

/// What went through a peer, for one segment.
struct Passage {
  std::vector<PartialAggregate> children{};
  Bytes sent{};  ///< As `merge_aggregates` returned it.
};

/// Adds the children's sums to a flat copy of the remainder, and subtracts the sum that was sent.
void add_passage(const Schedule& schedule, const Segment& segment, const Passage& passage,
                 const Agreed& agreed, std::span<float> remainder);

}  // namespace rumor
