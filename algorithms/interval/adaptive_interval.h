#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "algorithms/node/messages.h"

namespace rumor {

/// `interval: auto`: finds the least interval at which every diff crosses its link within a step.
///
/// Rounds are grouped in epochs. At the start of an epoch, each peer proposes an interval from what
/// it measured in the last one. Publications spread the greatest proposal, which all peers use in
/// the next epoch. If a fault leaves peers with different intervals, the greatest spreads likewise.
/// The first epoch has no proposal to go by, so each peer raises its interval to suit its probes.
class AdaptiveInterval {
 public:
  /// A vote must be able to cross the graph in fewer than `epoch_rounds` rounds.
  explicit AdaptiveInterval(std::size_t epoch_rounds) : epoch_rounds_(epoch_rounds) {}

  const IntervalVote& vote() const { return vote_; }
  bool may_change_in(std::uint64_t round) const {
    return (epoch_ == 0 && probed_seconds_ > 0) ||
           (round / epoch_rounds_ != epoch_ && vote_.proposal != vote_.interval);
  }

  /// Records how long this peer worked on a step, without its waits.
  void on_step(double seconds);
  /// Records how long the whole model would take on some link.
  void on_probe(double seconds) { probed_seconds_ = std::max(probed_seconds_, seconds); }
  /// Records how long a neighbour's diff took to arrive.
  void on_diff(Rank from, const Publication& diff);
  /// Counts a neighbour's vote, if it belongs to this epoch.
  void count_vote(const Publication& publication);
  /// This peer is about to publish that round, which may begin a new epoch.
  void enter(std::uint64_t round);

 private:
  std::size_t make_proposal();

  const std::size_t epoch_rounds_;
  std::uint64_t epoch_ = 0;
  IntervalVote vote_ = {1, 0};
  double probed_seconds_ = 0;
  std::vector<double> step_seconds_;
  // Per neighbour: how long the whole model would have taken, at the speed of each diff.
  std::map<Rank, std::vector<double>> transfer_seconds_;
};

}  // namespace rumor
