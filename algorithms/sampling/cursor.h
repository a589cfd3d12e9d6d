#pragma once

#include <cstdint>
#include <deque>

#include "algorithms/sampling/deal.h"

namespace rumor {

/// One peer's way through its share of one data set.
class Cursor {
 public:
  /// The peer has taken all its samples before this position.
  std::uint64_t position() const { return position_; }
  /// It is 0 until two batches have been taken, with a step between them.
  double samples_per_step() const { return samples_per_step_; }

  void seek(std::uint64_t position) {
    position_ = position;
    skipped_.clear();
  }
  /// A peer has been lost at position `from`. Its samples between there and this cursor come next.
  void go_back_for(Rank lost, std::uint64_t from);

  /// The position of this peer's next sample.
  std::uint64_t peek(const Deal& deal, Rank self);
  /// Returns the same, and moves past it. `steps` counts the steps that the peer has taken.
  std::uint64_t take(const Deal& deal, Rank self, std::uint64_t steps);

 private:
  struct Skipped {
    Rank peer;
    std::uint64_t from;
    std::uint64_t to;
  };

  std::uint64_t position_ = 0;
  std::deque<Skipped> skipped_;
  std::uint64_t taken_ = 0;
  std::uint64_t first_step_ = 0;  // The count of steps when the first sample was taken.
  std::uint64_t last_step_ = 0;
  double samples_per_step_ = 0;
};

}  // namespace rumor
