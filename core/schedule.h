#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/bytes.h"
#include "core/compression.h"
#include "core/layout.h"
#include "core/segment.h"

namespace rumor {

/// The blocks behind one part of a diff. It is also a thread's unit of work.
struct Segment {
  const BlockCodec* codec = nullptr;
  float gamma = 1;  ///< Scales the pull of its neighbours on a peer.
  std::vector<Block> blocks{};
  std::size_t max_bytes = 0;
};

/// Says which blocks a round publishes, and how they are packed. Peers with the same tensors and
/// options derive the same schedule, so no diff describes itself.
class Schedule {
 public:
  Schedule(Layout layout, Compression compression, std::size_t interval);

  const Layout& layout() const { return layout_; }
  const Compression& compression() const { return compression_; }
  Algorithm algorithm() const { return compression_.algorithm(); }
  std::size_t interval() const { return interval_; }
  /// The codec of the float steps.
  const BlockCodec& exact() const { return exact_.blocks(); }
  /// The floats that the codecs of all blocks keep between rounds.
  std::size_t state_size() const { return state_size_; }

  /// The first `interval` phases hold each block once, and those of one codec together. In gossip
  /// with float steps, as many follow with the same blocks in float32.
  const std::vector<std::vector<Segment>>& phases() const { return phases_; }
  std::size_t phase_of(std::uint64_t round) const;
  /// Holds the blocks b with b mod interval == round mod interval.
  std::span<const Segment> segments(std::uint64_t round) const { return phases_[phase_of(round)]; }
  /// Whether one pass can mix one of these rounds and publish the other.
  bool can_fuse(std::uint64_t mix, std::uint64_t publish) const {
    return phase_of(mix) / interval_ == phase_of(publish) / interval_;
  }

  [[nodiscard]] bool is_valid_diff(std::uint64_t round, const Payload& diff) const;
  /// Adds a valid diff to a flat copy.
  void add_diff(std::uint64_t round, const Payload& diff, std::span<float> flat) const;

 private:
  float gamma_of(const Codec& codec) const;

  Layout layout_;
  Compression compression_;
  Codec exact_{"fp32"};
  std::size_t interval_;
  std::size_t state_size_ = 0;
  std::vector<std::vector<Segment>> phases_;
};

}  // namespace rumor
