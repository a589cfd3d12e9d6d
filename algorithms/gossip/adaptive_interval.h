#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "algorithms/node/messages.h"

namespace rumor {

/// `interval: auto`: finds the least interval at which every diff crosses its link within a step.
///
/// Rounds are grouped in epochs. At the start of one, each peer makes a wish from what it measured
/// in the last. Publications spread the greatest wish, which is everyone's interval in the next. If
/// a fault leaves peers with different intervals, the greater spreads in the same way.
class AdaptiveInterval {
 public:
  /// Whether a peer may choose it. They are few, since each takes a table of all blocks.
  static bool allows(std::size_t interval);

  /// Word must cross the graph in fewer rounds than `epoch`.
  explicit AdaptiveInterval(std::size_t epoch) : epoch_rounds_(epoch) {}

  const IntervalVote& vote() const { return vote_; }
  bool may_change_in(std::uint64_t round) const {
    return round / epoch_rounds_ != epoch_ && vote_.proposal != vote_.interval;
  }

  /// How long this peer worked on a step, apart from waiting.
  void on_step(double seconds);
  void on_diff(Rank from, const Publication& diff);
  /// Takes in a neighbour's word, if it is of this epoch.
  void hear(const Publication& publication);
  /// This peer is about to publish that round.
  void enter(std::uint64_t round);

 private:
  std::size_t make_proposal();

  const std::size_t epoch_rounds_;
  std::uint64_t epoch_ = 0;
  IntervalVote vote_ = {1, 0};
  std::vector<double> steps_;
  std::map<Rank, std::vector<double>> crossings_;  // How long the whole model would have taken.
};

}  // namespace rumor
