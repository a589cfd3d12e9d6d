#include "algorithms/interval/median_interval.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace rumor {
namespace {

// Even on the fastest link, an exchange costs CPU time, which matters most beside short steps. So a
// block's turns are this many seconds apart, as far as these limits on the interval allow.
constexpr double kSecondsPerTurn = 0.35;
constexpr double kLowestFloor = kLeastIntervalAtOwnPace;
constexpr double kHighestFloor = 12;
// The share of a link's rate that offers should take. The rest is for catching up after a delay.
constexpr double kLoad = 0.6;
// An answer should be back well before its blocks take their next turn.
constexpr double kRoundTrips = 2;
// A proposal stays while the interval that is needed is within these factors of it.
constexpr double kLeastFit = 0.5;
constexpr double kMostFit = 1.25;
constexpr std::size_t kRememberedTransfers = 5;

}  // namespace

std::size_t MedianInterval::interval(const TreeNode& tree) const {
  if (tree.parent) {
    const auto parent = links_.find(*tree.parent);
    return parent != links_.end() && parent->second.interval > 0 ? parent->second.interval
                                                                 : proposal_;
  }
  std::vector<std::size_t> counts = proposals(tree);
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return kIntervals[std::ranges::upper_bound(counts, counts.back() / 2) - counts.begin()];
}

std::vector<std::size_t> MedianInterval::proposals(const TreeNode& tree) const {
  std::vector<std::size_t> counts(kIntervals.size());
  ++counts[std::ranges::find(kIntervals, proposal_) - kIntervals.begin()];
  for (const Rank child : tree.children) {
    const auto link = links_.find(child);
    if (link == links_.end()) continue;
    const std::vector<std::size_t>& theirs = link->second.proposals;
    for (std::size_t i = 0; i < theirs.size(); ++i)
      counts[i] = std::min(counts[i] + theirs[i], kMaxPeers);
  }
  return counts;
}

void MedianInterval::on_step(double seconds, std::uint64_t rounds) {
  constexpr double kRememberedSteps = 32;
  if (seconds <= 0) return;
  // The first steps are often slow, so they are forgotten sooner.
  const double kept = 1 - 1 / std::min(1 + static_cast<double>(steps_++) / 4, kRememberedSteps);
  seconds_ = kept * seconds_ + seconds;
  rounds_ = kept * rounds_ + static_cast<double>(rounds);
  propose();
}

bool MedianInterval::wants_probe() const {
  return steps_ >= 8 && std::has_single_bit(steps_) && std::countr_zero(steps_) % 2 == 1;
}

void MedianInterval::on_offer(Rank from, const Publication& offer) {
  if (total_size(offer.payload) >= kLeastTimedBytes)
    on_transfer(from, offer.seconds * static_cast<double>(offer.vote.interval));
}

void MedianInterval::on_progress(Rank from, const Progress& news) {
  links_[from].interval = news.interval;
  links_[from].proposals = news.proposals;
}

void MedianInterval::on_transfer(Rank from, double seconds) {
  std::deque<double>& transfers = links_[from].transfers;
  transfers.push_back(seconds);
  if (transfers.size() > kRememberedTransfers) transfers.pop_front();
  propose();
}

void MedianInterval::propose() {
  std::optional<double> best;  // The seconds for which the best link needs a block's turn to last.
  for (const auto& [neighbour, link] : links_) {
    if (link.transfers.empty() && link.round_trip == 0) continue;
    std::vector<double> transfers(link.transfers.begin(), link.transfers.end());
    std::ranges::sort(transfers);
    const double transfer = transfers.empty() ? 0 : transfers[(transfers.size() - 1) / 2];
    const double seconds = std::max(transfer / kLoad, kRoundTrips * link.round_trip);
    best = std::min(best.value_or(seconds), seconds);
  }
  const double per_round = rounds_ > 0 ? seconds_ / rounds_ : kAssumedStepSeconds;
  const double floor = std::clamp(kSecondsPerTurn / per_round, kLowestFloor, kHighestFloor);
  const double needed = std::max(best.value_or(0) / per_round, floor);
  const auto now = static_cast<double>(proposal_);
  if (needed <= kLeastFit * now || needed > kMostFit * now || floor > now)
    proposal_ = interval_for(needed);
}

}  // namespace rumor
