#include "algorithms/interval/adaptive_interval.h"

#include <algorithm>
#include <utility>

#include "algorithms/interval/intervals.h"

namespace rumor {
namespace {

// The interval stays as it is while a diff takes between these fractions of a step to arrive.
constexpr double kLeastLoad = 0.7;
constexpr double kMostLoad = 1.05;

double median_of(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

}  // namespace

void AdaptiveInterval::on_step(double seconds) {
  if (seconds > 0) step_seconds_.push_back(seconds);
  if (epoch_ > 0) return;
  const double step = step_seconds_.empty() ? kAssumedStepSeconds : median_of(step_seconds_);
  vote_.interval = std::max(vote_.interval, interval_for(probed_seconds_ / step));
}

void AdaptiveInterval::on_diff(Rank from, const Publication& diff) {
  transfer_seconds_[from].push_back(diff.seconds * static_cast<double>(diff.vote.interval));
}

void AdaptiveInterval::count_vote(const Publication& publication) {
  if (publication.round / epoch_rounds_ != epoch_) return;
  vote_ = {std::max(vote_.interval, publication.vote.interval),
           std::max(vote_.proposal, publication.vote.proposal)};
}

void AdaptiveInterval::enter(std::uint64_t round) {
  if (std::exchange(epoch_, round / epoch_rounds_) == round / epoch_rounds_) return;
  if (vote_.proposal > 0) vote_.interval = vote_.proposal;
  vote_.proposal = make_proposal();
  step_seconds_.clear();
  transfer_seconds_.clear();
}

std::size_t AdaptiveInterval::make_proposal() {
  if (step_seconds_.empty() || transfer_seconds_.empty()) return 0;
  double slowest = 0;
  for (const auto& [neighbour, times] : transfer_seconds_)
    slowest = std::max(slowest, median_of(times));
  const double needed = slowest / median_of(step_seconds_);
  const auto now = static_cast<double>(vote_.interval);
  if (needed >= kLeastLoad * now && needed <= kMostLoad * now) return vote_.interval;
  // A small diff may arrive in one burst, which says nothing about the link's rate. So the interval
  // falls by at most half at a time.
  return interval_for(std::max(needed, now / 2));
}

}  // namespace rumor
