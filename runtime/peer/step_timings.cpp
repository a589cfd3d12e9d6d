#include "runtime/peer/step_timings.h"

#include <algorithm>
#include <utility>

namespace rumor {

double StepTimings::begin_step() {
  constexpr double kRememberedSteps = 16;
  const double work = worked();
  const double share = step_began_ ? 1 / std::min(++steps_, kRememberedSteps) : 0;
  const auto close = [share](Waits& waits) {
    waits.mean += share * (std::exchange(waits.in_step, 0) - waits.mean);
  };
  work_ += share * (work - work_);
  total_work_ += work;
  double slowest = 0;
  for (const auto& [neighbour, seconds] : round_trips) slowest = std::max(slowest, seconds);
  link_seconds_ += slowest;
  close(waiting_);
  for (auto& [neighbour, waits] : by_neighbour_) close(waits);
  step_began_ = std::chrono::steady_clock::now();
  return work;
}

void StepTimings::add_wait(Seconds waited, const std::vector<Rank>& awaited) {
  const auto add = [&](Waits& waits) {
    waits.total += waited.count();
    waits.in_step += waited.count();
  };
  add(waiting_);
  for (const Rank neighbour : awaited) add(by_neighbour_[neighbour]);
}

// A peer also waits for a slow neighbour, or on a machine with too few cores. The links then take
// little time.
std::optional<double> StepTimings::share_lost_to_links() const {
  constexpr double kLeastSteps = 3;
  constexpr double kLeastWait = 3;
  constexpr double kLeastLinkSecondsPerStep = 0.02;
  const double waits = waiting_.total;
  if (steps_ < kLeastSteps || waits < std::max(kLeastWait, total_work_) ||
      link_seconds_ < std::max(waits / 4, kLeastLinkSecondsPerStep * steps_))
    return std::nullopt;
  return waits / (waits + total_work_);
}

double StepTimings::worked() const {
  if (!step_began_) return 0;
  return Seconds(std::chrono::steady_clock::now() - *step_began_).count() - waiting_.in_step;
}

StepTimings::Waits StepTimings::waits_for(Rank neighbour) const {
  const auto found = by_neighbour_.find(neighbour);
  return found == by_neighbour_.end() ? Waits() : found->second;
}

}  // namespace rumor
