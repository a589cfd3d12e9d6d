#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "core/buffer/bytes.h"
#include "core/codec/compression.h"
#include "core/codec/segment.h"
#include "core/tensor/layout.h"

namespace rumor {

/// The blocks behind one part of a diff. It is also a thread's unit of work.
struct Segment {
  const BlockCodec* codec = nullptr;
  std::size_t codec_index = 0;  ///< In `Compression::codecs()`. SIZE_MAX in a float step.
  std::vector<Block> blocks{};
  std::size_t max_bytes = 0;
};

/// The blocks b with b mod interval == round mod interval.
struct Slice {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Slice(std::uint64_t its_round, std::size_t its_interval = 0)
      : round(its_round), interval(its_interval) {}
  bool operator==(const Slice&) const = default;

  std::uint64_t round;
  std::size_t interval;  ///< 0 for the schedule's own.
};

/// A diff may travel in two messages: its first parts, and then the others.
enum class Portion { kAll, kHead, kRest };

/// Says which blocks a round publishes, and how they are packed. Peers with the same tensors and
/// options derive the same schedule, so no diff describes itself. Any thread may use it.
class Schedule {
 public:
  using Phase = std::vector<Segment>;

  /// With an `interval` of 0, each round names its own, and the schedule's is 1.
  Schedule(Layout layout, Compression compression, std::size_t interval);

  const Layout& layout() const { return layout_; }
  const Compression& compression() const { return compression_; }
  bool is_adaptive() const { return adaptive_; }
  std::size_t interval() const { return interval_; }
  std::size_t interval_of(Slice slice) const {
    return slice.interval > 0 ? slice.interval : interval_;
  }
  /// The codec of the float steps.
  const BlockCodec& exact() const { return exact_.blocks(); }
  /// The floats that the codecs of all blocks keep between rounds.
  std::size_t state_size() const { return state_size_; }

  /// Those of the schedule's own interval. The first `interval` hold each block once, and those of
  /// one codec together. In gossip with float steps, as many follow with the same blocks in
  /// float32.
  const std::vector<Phase>& phases() const { return phases_; }
  /// It lives as long as the schedule.
  const Phase& phase(Slice slice) const;
  std::span<const Segment> segments(Slice slice) const { return phase(slice); }
  /// Every block once, in its own codec. Needs an interval of 1.
  std::span<const Segment> all_segments() const { return phases_[0]; }
  /// Whether one pass can mix one of these and publish the other: they have the same segments, or
  /// no block in common.
  bool can_fuse(Slice mix, Slice publish) const {
    return interval_of(mix) == interval_of(publish) &&
           is_float_step(mix.round) == is_float_step(publish.round);
  }

  /// Whether `payload` has one well-formed part for each segment of the diff, or of that portion.
  [[nodiscard]] bool is_valid_diff(Slice slice, const Payload& payload, const PartEnds& ends = {},
                                   Portion portion = Portion::kAll) const;

 private:
  bool is_float_step(std::uint64_t round) const;
  std::vector<Phase> cut(std::size_t interval, std::size_t& state_size) const;

  Layout layout_;
  Compression compression_;
  Codec exact_{"fp32"};
  bool adaptive_;
  std::size_t interval_;
  std::size_t state_size_ = 0;
  std::vector<Phase> phases_;
  mutable std::mutex mutex_;
  mutable std::map<std::size_t, std::vector<Phase>> other_phases_;  // By interval, once asked for.
};

}  // namespace rumor
