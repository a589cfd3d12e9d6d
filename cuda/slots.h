#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "cuda/channel.h"
#include "cuda/kernels.h"

namespace rumor::cuda {

/// Whether no block of the segment is longer than a tile.
bool fits_tiles(const Segment& segment);

/// The kernel for all of a segment's blocks in that round, if there is one.
std::optional<Kernel> kernel_of(const Segment& segment, std::uint64_t round);

/// The device's layout for one round's blocks of one codec: their tiles, and their slots in a diff.
///
/// On the wire, blocks are packed without alignment, and absent ones are left out. On the device,
/// each block has a fixed, aligned slot. The host converts between the two while it copies through
/// the channel's buffers.
class Slots {
 public:
  /// `segments` must outlive this. Their slots follow the first `start` bytes of a diff. `kernel`
  /// is that of round 0.
  Slots(const Kernel& kernel, std::span<const Segment> segments, std::size_t start,
        Channel& channel, cudaStream_t stream);

  std::span<const Segment> segments() const { return segments_; }
  /// The offset in bytes at which these slots end in a diff on the device.
  std::size_t end() const { return end_; }
  /// The size of `Round::ranges`; 0 if every block fits a tile.
  std::size_t range_bytes() const { return long_blocks_ ? 8 * host_tiles_.size() : 0; }
  Tiles tiles() const { return {tiles_.get<Tile>(), host_tiles_.size()}; }
  const std::vector<Tile>& host_tiles() const { return host_tiles_; }

  /// Adds the slots of one of the segments, which must be valid, to an upload.
  void put(Channel& channel, const Segment& segment, Pieces wire) const;
  /// Takes a segment's slots from a download, packs them into `wire`, and returns the packed size.
  /// It notes in `result` the blocks that were withheld or were not finite.
  std::size_t take(Channel& channel, const Segment& segment, std::byte* wire,
                   RoundResult& result) const;

 private:
  std::size_t code_bytes(std::size_t count) const;
  std::size_t padding(std::size_t count) const { return -code_bytes(count) % sizeof(Slot); }
  // How many bytes of a slot's header go on the wire.
  std::size_t header_bytes() const;
  std::size_t put_kept(Channel& channel, std::size_t count, const std::byte* wire) const;
  std::byte* take_kept(Channel& channel, std::size_t count, std::size_t kept,
                       std::byte* wire) const;

  Kernel kernel_;
  std::span<const Segment> segments_;
  std::size_t end_;
  bool long_blocks_ = false;
  std::vector<Tile> host_tiles_;
  Memory tiles_;
};

}  // namespace rumor::cuda
