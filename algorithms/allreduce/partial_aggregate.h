#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/backend/schedule.h"
#include "core/backend/window.h"

// The payloads of `allreduce`. Each segment travels as a list of partial aggregates.
namespace rumor {

/// One segment of the mean of some peers' gradients.
struct PartialAggregate {
  std::size_t peers = 1;
  bool exact = false;  ///< It is in float32, and not in the segment's codec.
  Bytes bytes{};
};

/// The floats that the peers have agreed on for each block, such as a shared scale.
class Agreed {
 public:
  /// How many floats there are for all blocks together.
  static std::size_t size(const Schedule& schedule);

  /// `floats` must be empty, or have `size(schedule)` floats.
  Agreed(const Schedule& schedule, Bytes floats);
  std::span<float> of(const BlockCodec& codec, const Block& block) const;

 private:
  Bytes floats_;
  std::vector<std::size_t> starts_;  // Per tensor: where its floats start.
  std::vector<std::size_t> steps_;   // Per tensor: the floats per block.
  std::vector<std::size_t> lengths_;
};

Bytes pack_aggregates(std::span<const PartialAggregate> aggregates);
/// Appends the aggregates of a valid part to the list.
void unpack_aggregates(const Bytes& part, std::vector<PartialAggregate>& aggregates);

/// A valid payload starts with one bit per weight tensor, which is set if any peer has a gradient
/// for it. One part per segment follows.
[[nodiscard]] bool are_valid_aggregates(const Schedule& schedule, const Payload& payload);
/// The same for a piece that has only these segments. Only a piece from segment 0 on has the bits.
[[nodiscard]] bool are_valid_aggregates(const Schedule& schedule, const Payload& payload,
                                        Window piece);
/// A peer proposes values for `Agreed`. A valid payload is one part of `Agreed::size` finite
/// floats.
[[nodiscard]] bool are_valid_proposals(const Schedule& schedule, const Payload& payload);

/// Decodes the mean of some aggregates, block by block.
class MeanReader {
 public:
  /// There must be at least one aggregate. The arguments must outlive this.
  MeanReader(const Schedule& schedule, const Segment& segment,
             std::span<const PartialAggregate> aggregates, const Agreed& agreed);

  std::size_t peers() const { return peers_; }
  /// Writes the mean of the next block. Returns its encoded bytes if there is exactly one
  /// aggregate, in the segment's codec, and the block is present. Otherwise returns null.
  const std::byte* read(const Block& block, std::span<float> mean);

 private:
  const Segment& segment_;
  std::span<const PartialAggregate> aggregates_;
  const Agreed& agreed_;
  std::vector<SegmentReader> readers_;
  std::size_t peers_ = 0;
  std::vector<double> sums_;
};

/// Merges aggregates into one part. The part is as small as the segment's codec allows, and never
/// much larger than float32.
Bytes merge_aggregates(const Schedule& schedule, const Segment& segment,
                       std::span<const PartialAggregate> aggregates, const Agreed& agreed);

}  // namespace rumor
