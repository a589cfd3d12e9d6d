#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/backend/schedule.h"

namespace rumor {

/// Brings a peer up to date whose weights took long to arrive.
///
/// The run has gone on meanwhile, and an even exchange would drag the neighbours back. So such a
/// peer is *behind*: in its first exchange of each slice it takes its partner's weights, and the
/// partner keeps its own. A peer that is only slow is never behind, so all its steps count.
class CatchUp {
 public:
  /// This peer has taken a neighbour's weights of that round.
  void begin(std::uint64_t round) {
    weights_round_ = round;
    is_behind_.assign(1, true);
  }
  void end() { *this = {}; }

  /// A neighbour's clock has arrived, and the run is at `round`. The first call after `begin`
  /// decides whether this peer is behind.
  void on_clock(std::uint64_t round, std::size_t interval) {
    constexpr std::uint64_t kFewRounds = 8;
    if (weights_round_ && round <= *weights_round_ + std::max<std::uint64_t>(interval, kFewRounds))
      is_behind_.clear();
    weights_round_.reset();
  }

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
  std::optional<std::uint64_t> weights_round_;
  std::vector<bool> is_behind_;  // For each slice. It is empty once none is.
};

}  // namespace rumor
