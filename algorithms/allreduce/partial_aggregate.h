#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/backend/schedule.h"

// What travels under `allreduce`: for each segment, a list of shares.
namespace rumor {

/// One segment of the mean of some peers' gradients.
struct PartialAggregate {
  std::size_t peers = 1;
  bool exact = false;  ///< It is in float32, and not in the segment's codec.
  std::span<const std::byte> bytes{};
};

/// The floats that the peers have agreed on for each block.
class Agreed {
 public:
  /// The floats of all blocks.
  static std::size_t size(const Schedule& schedule);

  /// `floats` is empty, or has that many.
  Agreed(const Schedule& schedule, Bytes floats);
  std::span<float> of(const BlockCodec& codec, const Block& block) const;

 private:
  Bytes floats_;
  std::vector<std::size_t> starts_;  // By tensor.
  std::vector<std::size_t> steps_;   // From one of its blocks to the next.
  std::vector<std::size_t> lengths_;
};

Bytes pack_aggregates(std::span<const PartialAggregate> aggregates);
/// Appends those of a valid part.
void unpack_aggregates(const Bytes& part, std::vector<PartialAggregate>& aggregates);

/// A bit a weight tensor, which is set if any peer has a gradient for it; then a part a segment.
[[nodiscard]] bool are_valid_aggregates(const Schedule& schedule, const Payload& payload);
[[nodiscard]] bool are_valid_proposals(const Schedule& schedule, const Payload& payload);

/// Reads the mean of some shares, block by block.
class MeanReader {
 public:
  /// There must be a share. The arguments must outlive this.
  MeanReader(const Schedule& schedule, const Segment& segment,
             std::span<const PartialAggregate> aggregates, const Agreed& agreed);

  std::size_t peers() const { return peers_; }
  /// Returns the block's bytes, if there is just one share, in the segment's codec, and it has
  /// them.
  const std::byte* read(const Block& block, std::span<float> mean);

 private:
  const Segment& segment_;
  std::span<const PartialAggregate> aggregates_;
  const Agreed& agreed_;
  std::vector<SegmentReader> readers_;
  std::size_t peers_ = 0;
  std::vector<double> sums_;
};

/// As few bytes as the segment's codec allows, and never many more than float32 takes.
Bytes merge_aggregates(const Schedule& schedule, const Segment& segment,
                       std::span<const PartialAggregate> aggregates, const Agreed& agreed);

}  // namespace rumor
