#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/bytes.h"
#include "core/codec.h"
#include "core/layout.h"
#include "core/segment.h"

namespace rumor {

/// The blocks behind one part of a diff. It is also a thread's unit of work.
struct Segment {
  std::vector<Block> blocks;
  std::size_t max_bytes = 0;
};

/// Says which blocks a round publishes, and how they are packed. Peers with the same tensors and
/// options derive the same schedule, so no diff describes itself.
class Schedule {
 public:
  Schedule(Layout layout, Codec codec, std::size_t interval);

  const Layout& layout() const { return layout_; }
  const Codec& codec() const { return codec_; }
  std::size_t interval() const { return phases_.size(); }

  /// Holds the blocks b with b mod interval == round mod interval.
  std::span<const Segment> segments(std::uint64_t round) const {
    return phases_[round % interval()];
  }

  [[nodiscard]] bool is_valid_diff(std::uint64_t round, const Payload& diff) const;
  /// Adds a valid diff to a flat copy.
  void add_diff(std::uint64_t round, const Payload& diff, std::span<float> flat) const;

 private:
  Layout layout_;
  Codec codec_;
  std::vector<std::vector<Segment>> phases_;
};

}  // namespace rumor
