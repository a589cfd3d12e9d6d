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

/// The blocks that make up one part of a diff. A segment is also a thread's unit of work.
struct Segment {
  const BlockCodec* codec = nullptr;
  /// An index into `Compression::codecs()`, or SIZE_MAX in a float step.
  std::size_t codec_index = 0;
  std::vector<Block> blocks{};
  std::size_t max_bytes = 0;
};

/// The blocks that one round sends: those numbered b, where b mod interval == round mod interval.
struct Slice {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Slice(std::uint64_t its_round, std::size_t its_interval = 0)
      : round(its_round), interval(its_interval) {}
  bool operator==(const Slice&) const = default;

  std::uint64_t round;
  std::size_t interval;  ///< 0 stands for the schedule's own interval.
};

/// A diff may travel in two messages: its first parts, and then the others.
enum class Portion { kAll, kHead, kRest };

/// Says which blocks a round publishes, and how they are packed. Peers with the same tensors and
/// options derive the same schedule, so a diff needs no description of its contents. Any thread may
/// use it.
class Schedule {
 public:
  using Phase = std::vector<Segment>;

  /// An `interval` of 0 lets each round name its own. The schedule's own interval is then 1.
  ///
  /// If several processes hold the tensors, `shares` has the layout of each one's, and `layout` is
  /// all of them in a row. Each phase is then the phases of the shares' own schedules in a row.
  Schedule(Layout layout, Compression compression, std::size_t interval,
           std::vector<Layout> shares = {});

  const Layout& layout() const { return layout_; }
  const Compression& compression() const { return compression_; }
  bool is_adaptive() const { return adaptive_; }
  std::size_t interval() const { return interval_; }
  std::size_t interval_of(Slice slice) const {
    return slice.interval > 0 ? slice.interval : interval_;
  }
  /// The float32 codec, which the float steps use.
  const BlockCodec& exact() const { return exact_.blocks(); }
  /// How many floats the codecs keep between rounds, for all blocks together.
  std::size_t state_size() const { return state_size_; }

  /// The phases of the schedule's own interval. A phase is the segments that one round sends. The
  /// first `interval` phases hold each block once, grouped by codec. With float steps, `interval`
  /// more phases follow, with the same blocks in float32.
  const std::vector<Phase>& phases() const { return phases_; }
  /// The result lives as long as the schedule.
  const Phase& phase(Slice slice) const;
  std::span<const Segment> segments(Slice slice) const { return phase(slice); }
  /// Every block once, in its own codec. Needs an interval of 1.
  std::span<const Segment> all_segments() const { return phases_[0]; }
  /// Whether one pass can mix the first slice and publish the second. It can if they have the same
  /// segments, or no block in common.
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
  std::vector<Phase> cut(const Layout& layout, std::size_t interval, std::size_t& state_size) const;

  Layout layout_;
  std::vector<Layout> shares_;
  Compression compression_;
  Codec exact_{"fp32"};
  bool adaptive_;
  std::size_t interval_;
  std::size_t state_size_ = 0;
  std::vector<Phase> phases_;
  mutable std::mutex mutex_;
  // The phases of other intervals, made on first use.
  mutable std::map<std::size_t, std::vector<Phase>> other_phases_;
};

}  // namespace rumor
