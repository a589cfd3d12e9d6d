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

double StepTimings::worked() const {
  if (!step_began_) return 0;
  return Seconds(std::chrono::steady_clock::now() - *step_began_).count() - waiting_.in_step;
}

StepTimings::Waits StepTimings::waits_for(Rank neighbour) const {
  const auto found = by_neighbour_.find(neighbour);
  return found == by_neighbour_.end() ? Waits() : found->second;
}

}  // namespace rumor
