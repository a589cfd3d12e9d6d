#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <stdexcept>

#include "core/buffer/bytes.h"
#include "core/buffer/checksum.h"
#include "proto/wire.pb.h"
#include "runtime/grpc/round_trip.h"
#include "runtime/grpc/stream.h"

// Cuts messages of any size into checksummed frames, and joins them again.
namespace rumor {

/// The bounds on the size limit of a frame's payload. frame_sizing.h chooses between them.
inline constexpr std::size_t kLeastFrameBytes = 8192;
inline constexpr std::size_t kFramePayloadBytes = std::size_t{1} << 20;

/// A message as it travels.
struct Packet {
  wire::Header header;
  Payload payload{};
  bool timed = false;  ///< Its header goes ahead alone, so that the receiver can time the payload.
  double seconds = 0;  ///< For a received packet: the time from its first frame to its last.
  PartEnds ends{};     ///< For a received diff, which stays in the pieces that it arrived in.
};

/// The other end has sent something that breaks the protocol. The text completes "it sent ...".
class BadFrame : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Limits how much memory a length from the wire can make us allocate.
struct PayloadLimits {
  std::size_t parts = 0;
  std::size_t bytes = 0;
};

/// Enough for a list of tensors, or of peers.
inline constexpr PayloadLimits kListLimits = {4096, std::size_t{64} << 20};

class FrameWriter {
 public:
  void push(Packet packet) { queue_.push_back(std::move(packet)); }
  /// Drops everything that is not yet sent, even halfway through a message.
  void clear();
  bool empty() const { return queue_.empty(); }

  /// Returns the next frame: its framing, and then slices with at most `limit` bytes of payload.
  /// The frame asks the other end for frames of `wanted` bytes. Needs `!empty()`.
  Payload next(std::size_t limit = kFramePayloadBytes, std::size_t wanted = 0, Stamp stamp = {});

 private:
  std::deque<Packet> queue_;
  bool begun_ = false;
  std::size_t part_ = 0;
  std::size_t offset_ = 0;
  std::uint64_t sequence_ = 0;
  RunningChecksum checksum_;
};

class FrameReader {
 public:
  /// Until this is called, no message may have a payload.
  void allow(PayloadLimits limits) { limits_ = limits; }

  /// Returns the message that this frame completes, if any. Throws BadFrame.
  std::optional<Packet> read(Pieces pieces);

  /// The bytes read so far that were not payload.
  std::uint64_t overhead() const { return overhead_; }
  /// Whether a message has begun and not ended.
  bool is_midway() const { return partial_.has_value(); }
  /// The size of frame that the other end last asked for.
  std::size_t wanted() const { return wanted_; }
  /// The stamp of the last frame.
  Stamp stamp() const { return stamp_; }

 private:
  void begin(wire::Header header);
  void fill(PieceReader& frame, bool may_share);

  PayloadLimits limits_;
  std::optional<Packet> partial_;
  std::chrono::steady_clock::time_point begun_at_;
  std::size_t missing_ = 0;
  int part_ = 0;
  std::size_t offset_ = 0;
  std::uint64_t sequence_ = 0;
  std::uint64_t overhead_ = 0;
  std::size_t wanted_ = kLeastFrameBytes;
  Stamp stamp_;
  RunningChecksum checksum_;
};

}  // namespace rumor
