#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/schedule.h"
#include "cuda/channel.h"
#include "cuda/kernels.h"

namespace rumor::cuda {

/// One round's blocks on the device: their tiles, and the slots of a diff.
///
/// On the wire, blocks are packed with no alignment and absent ones are left out. In slots, each
/// has a fixed, aligned place. The host converts while it copies through the channel's buffers.
class Slots {
 public:
  /// Throws InvalidArgument if the codec has no kernel. `segments` must outlive this.
  Slots(const Codec& codec, std::span<const Segment> segments, Channel& channel,
        cudaStream_t stream);

  int bits() const { return bits_; }
  /// The size of a diff on the device.
  std::size_t bytes() const { return bytes_; }
  /// The size of `Round::ranges`; 0 if every block fits a tile.
  std::size_t range_bytes() const { return long_blocks_ ? 8 * host_tiles_.size() : 0; }
  Tiles tiles() const { return {tiles_.get<Tile>(), host_tiles_.size()}; }
  const std::vector<Tile>& host_tiles() const { return host_tiles_; }

  /// Adds the slots of a valid segment to an upload.
  void put(Channel& channel, std::size_t segment, const std::byte* wire) const;
  /// Takes a segment's slots from a download, and returns its size on the wire. Sets `non_finite`
  /// to the first block that was not finite, unless it is set.
  std::size_t take(Channel& channel, std::size_t segment, std::byte* wire,
                   std::optional<Block>& non_finite) const;

 private:
  std::size_t code_bytes(std::size_t count) const { return (count * bits_ + 7) / 8; }
  std::size_t padding(std::size_t count) const { return -code_bytes(count) % sizeof(Slot); }
  // The bytes of a slot's header that travel.
  std::size_t header_bytes() const { return bits_ == 32 ? 0 : 2 * sizeof(float); }

  std::span<const Segment> segments_;
  int bits_;
  std::size_t bytes_ = 0;
  bool long_blocks_ = false;
  std::vector<Tile> host_tiles_;
  Memory tiles_;
};

}  // namespace rumor::cuda
