#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "cuda/kernels.h"

namespace rumor::cuda {

/// Rounds up to the alignment of a slot.
inline std::size_t padded(std::size_t bytes) { return bytes + -bytes % sizeof(Slot); }

/// Whether no block of the segment is longer than a tile.
bool fits_tiles(const Segment& segment);

/// The kernel for all of a segment's blocks in that round, if there is one.
std::optional<Kernel> kernel_of(const Segment& segment, std::uint64_t round);

/// The device's layout for one round's blocks of one codec: their tiles, and their slots in a diff.
///
/// On the wire, blocks are packed without alignment, and absent ones are left out. On the device,
/// each block has a fixed, aligned slot. The host converts between the two in pinned memory.
class Slots {
 public:
  /// `segments` must outlive this. Their slots follow the first `start` bytes of a diff. `kernel`
  /// is that of round 0.
  Slots(const Kernel& kernel, std::span<const Segment> segments, std::size_t start);

  std::span<const Segment> segments() const { return segments_; }
  /// The offset in bytes at which these slots end in a diff on the device.
  std::size_t end() const { return end_; }
  /// The size of `Round::ranges`; 0 if every block fits a tile.
  std::size_t range_bytes() const { return long_blocks_ ? 8 * tiles_.size() : 0; }
  const std::vector<Tile>& tiles() const { return tiles_; }

  /// Unpacks one of the segments, which must be valid, into its slots in `diff`.
  void put(std::size_t segment, Pieces wire, std::byte* diff) const;
  /// Packs a segment's slots of `diff` into `wire`, and returns the packed size. It notes in
  /// `result` the blocks that were withheld or were not finite.
  std::size_t take(std::size_t segment, const std::byte* diff, std::byte* wire,
                   RoundResult& result) const;

 private:
  std::size_t code_bytes(std::size_t count) const;
  std::size_t slot_bytes(std::size_t count) const {
    return sizeof(Slot) + padded(code_bytes(count));
  }
  // How many bytes of a slot's header go on the wire.
  std::size_t header_bytes() const;

  Kernel kernel_;
  std::span<const Segment> segments_;
  std::size_t end_;
  bool long_blocks_ = false;
  std::vector<std::size_t> starts_;  // Where the first slot of each segment is.
  std::vector<Tile> tiles_;
};

/// The slots of one round, with one entry per codec.
class RoundSlots {
 public:
  RoundSlots() = default;
  /// `segments` must outlive this. Without `has_kernels`, only the tiles may be used.
  RoundSlots(std::span<const Segment> segments, bool has_kernels);

  const std::vector<Slots>& by_codec() const { return by_codec_; }
  /// The size of a diff on the device.
  std::size_t diff_bytes() const { return by_codec_.empty() ? 0 : by_codec_.back().end(); }
  std::size_t tile_count() const;

  void unpack(const MixInput& input, std::byte* diff) const;
  /// Adds the parts of the diff to `result`, and notes there what `Slots::take` does.
  void pack(const std::byte* diff, BytesPool& pool, RoundResult& result) const;

 private:
  std::vector<Slots> by_codec_;
};

}  // namespace rumor::cuda
