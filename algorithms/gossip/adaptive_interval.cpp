#include "algorithms/gossip/adaptive_interval.h"

#include <algorithm>
#include <array>
#include <utility>

namespace rumor {
namespace {

constexpr std::array<std::size_t, 16> kLadder = {1,  2,  3,  4,  5,  6,  7,  8,
                                                 10, 12, 14, 16, 24, 32, 48, 64};

// An interval stays while a diff takes between these shares of a step.
constexpr double kLeastLoad = 0.7;
constexpr double kMostLoad = 1.05;

double median_of(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

}  // namespace

bool Pace::allows(std::size_t interval) { return std::ranges::binary_search(kLadder, interval); }

void Pace::on_step(double seconds) {
  if (seconds > 0) steps_.push_back(seconds);
}

void Pace::on_diff(Rank from, const Publication& diff) {
  crossings_[from].push_back(diff.seconds * static_cast<double>(diff.pace.interval));
}

void Pace::hear(const Publication& publication) {
  if (publication.round / epoch_rounds_ != epoch_) return;
  word_ = {std::max(word_.interval, publication.pace.interval),
           std::max(word_.wish, publication.pace.wish)};
}

void Pace::enter(std::uint64_t round) {
  if (std::exchange(epoch_, round / epoch_rounds_) == round / epoch_rounds_) return;
  if (word_.wish > 0) word_.interval = word_.wish;
  word_.wish = make_wish();
  steps_.clear();
  crossings_.clear();
}

std::size_t Pace::make_wish() {
  if (steps_.empty() || crossings_.empty()) return 0;
  double slowest = 0;
  for (const auto& [neighbour, times] : crossings_) slowest = std::max(slowest, median_of(times));
  const double needed = slowest / median_of(steps_);
  const auto now = static_cast<double>(word_.interval);
  if (needed >= kLeastLoad * now && needed <= kMostLoad * now) return word_.interval;
  // A small diff may pass in one burst, and show nothing of the link. So it comes down by halves.
  const double least = std::max(needed, now / 2);
  return *std::find_if(kLadder.begin(), kLadder.end() - 1,
                       [=](std::size_t it) { return static_cast<double>(it) >= least; });
}

}  // namespace rumor
