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

/// What each frame tells the other end about the opposite direction.
struct Feedback {
  std::size_t wanted = 0;  ///< The most payload bytes per frame.
  Stamp stamp{};
  /// A position in the link's messages. Each message counts 1, plus its payload's bytes.
  std::uint64_t received = 0;
  bool stalled = false;  ///< No frame has come for a while.
};

class FrameWriter {
 public:
  /// The most that a writer sends beyond what the other end has acknowledged.
  static constexpr std::uint64_t kWindowBytes = std::uint64_t{64} << 20;
  static constexpr std::size_t kWindowMessages = 65'536;

  /// A writer that `retains` keeps each message until it is acknowledged, so that it can `rewind`.
  explicit FrameWriter(bool retains = false) : retains_(retains) {}

  void push(Packet packet) { queue_.push_back(std::move(packet)); }
  /// Drops everything, even halfway through a message, and retains nothing from now on.
  void clear();
  /// Whether there is nothing to send.
  bool empty() const { return next_ == queue_.size(); }
  /// Whether nothing is retained either.
  bool is_acknowledged() const { return queue_.empty(); }
  bool is_window_full() const {
    return retains_ && (sent_ - acknowledged_ >= kWindowBytes || next_ >= kWindowMessages);
  }

  /// Returns the next frame: its framing, and then slices with at most `limit` bytes of payload.
  /// Needs `!empty()`.
  Payload next(std::size_t limit = kFramePayloadBytes, const Feedback& feedback = {});
  /// Returns a frame for a `heartbeat` or a `resume`, which may stand in the middle of a message.
  Payload interject(wire::Header header, const Feedback& feedback);

  /// Forgets the messages before that position. Throws BadFrame if it lies beyond what was sent, or
  /// before an earlier one.
  void acknowledge(std::uint64_t position);
  /// Goes back to the acknowledged position.
  void rewind();
  /// The number of the next frame.
  std::uint64_t sequence() const { return sequence_; }
  /// Goes on with another stream.
  void continue_at(std::uint64_t sequence) { sequence_ = sequence; }

 private:
  void seal(wire::Header& header, const Feedback& feedback, Payload& frame);

  bool retains_;
  std::deque<Packet> queue_;
  // The place of the next frame: a message of the queue, a part of that, and a byte of the part.
  std::size_t next_ = 0;
  bool begun_ = false;
  std::size_t part_ = 0;
  std::size_t offset_ = 0;
  // Positions. `front_` is where the queue's first message starts.
  std::uint64_t front_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t sent_ = 0;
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
  /// What the last frame said. Its `wanted` is within the bounds.
  const Feedback& feedback() const { return feedback_; }
  /// Takes the feedback of a frame that another reader has read.
  void hear(const Feedback& feedback) { feedback_ = feedback; }
  /// How far it has read, as in `Feedback::received`.
  std::uint64_t position() const { return position_; }
  /// The number of the next frame.
  std::uint64_t sequence() const { return sequence_; }
  /// Goes on with another stream, even halfway through a message.
  void continue_at(std::uint64_t sequence) { sequence_ = sequence; }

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
  std::uint64_t position_ = 0;
  Feedback feedback_{.wanted = kLeastFrameBytes};
  RunningChecksum checksum_;
};

}  // namespace rumor
