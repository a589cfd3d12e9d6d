#pragma once

#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "core/backend/cpu/copies.h"
#include "core/backend/cpu/turn_loops.h"

namespace rumor::cpu {

/// Runs the passes of pairwise gossip on one segment at a time, for one thread. It visits each
/// block once, and its buffers hold only one block, so they stay in cache.
class TurnKernel {
 public:
  /// `copies` must outlive this.
  explicit TurnKernel(const Copies& copies) : copies_(&copies) {}

  /// Encodes the segment into `out` if the plan has a reference, and returns the bytes written. It
  /// notes in `result` the blocks that were withheld or were not finite.
  std::size_t offer(const Segment& segment, const OfferPlan& plan, std::byte* out,
                    RoundResult& result);
  /// `index` is the segment's position in its slice.
  void exchange(const Segment& segment, std::size_t index, const ExchangePlan& plan);

 private:
  TurnBlock open(const Block& block, std::optional<std::size_t> reference,
                 std::span<float> momentum);

  const Copies* copies_;
  LiveWeights::Buffers buffers_;
  std::vector<float> values_;
  SegmentReader ours_;
  SegmentReader theirs_;
};

}  // namespace rumor::cpu
