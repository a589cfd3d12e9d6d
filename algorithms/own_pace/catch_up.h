#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/backend/schedule.h"

namespace rumor {

/// Brings a peer up to date whose weights took long to arrive, or to be trained on.
///
/// The run has gone on meanwhile, and an even exchange would drag the neighbours back. So such a
/// peer is *behind*: in its first exchange of each slice it takes its partner's weights, and the
/// partner keeps its own. A peer that is only slow is never behind, so all its steps count.
class CatchUp {
 public:
  /// This peer has taken a neighbour's weights of that round.
  void begin(std::uint64_t round) {
    end();
    weights_round_ = round;
    is_behind_.assign(1, true);
  }
  void end() { *this = {}; }

  /// A neighbour's clock has arrived.
  void on_clock() { has_heard_ = true; }
  /// This peer takes a step to that round. The first step after it has heard the run's clock
  /// decides whether it is behind, since a program may take long to get to its first step.
  void on_step(std::uint64_t round, std::size_t interval) {
    constexpr std::uint64_t kFewRounds = 8;
    if (has_heard_ && !std::exchange(is_decided_, true) &&
        round <= weights_round_ + std::max<std::uint64_t>(interval, kFewRounds))
      end();
  }

  /// The round of the oldest weights that a peer which is behind still has.
  std::uint64_t weights_round() const { return weights_round_; }
  bool is_behind() const { return !is_behind_.empty(); }
  bool is_behind(Slice slice, std::size_t interval) const {
    return is_behind_.size() == interval ? is_behind_[slice.round % interval] : is_behind();
  }

  /// This peer has taken a partner's weights for that slice.
  void on_taken(Slice slice, std::size_t interval) {
    if (!is_behind()) return;
    if (is_behind_.size() != interval) is_behind_.assign(interval, true);
    is_behind_[slice.round % interval] = false;
    if (std::ranges::count(is_behind_, true) == 0) end();
  }

 private:
  std::uint64_t weights_round_ = 0;
  bool has_heard_ = false;
  bool is_decided_ = false;
  std::vector<bool> is_behind_;  // For each slice. It is empty once none is.
};

}  // namespace rumor
