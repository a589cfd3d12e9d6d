#pragma once

#include <algorithm>

#include "algorithms/node/messages.h"

namespace rumor {

/// The option `step_timeout`. A peer that waits cannot tell a hung neighbour from one that waits
/// too. So it tells all its neighbours how long it has waited, and each one judges itself.
class StepDeadline {
 public:
  /// A `timeout` of 0 means none.
  explicit StepDeadline(double timeout) : timeout_(timeout) {}

  /// The user has made a request, or a task has ended.
  void on_activity() { waited_ = away_ = next_notice_ = 0; }

  /// `waits` says that the user's thread is in a request, and has no task to run.
  void tick(double seconds, bool waits, Outbox& outbox) {
    (waits ? waited_ : away_) += seconds;
    if (timeout_ == 0 || !waits || waited_ < std::max(timeout_, next_notice_)) return;
    next_notice_ = waited_ + std::min(timeout_ / 4, 1.0);
    outbox.push_back({kEveryone, Overdue{timeout_}});
  }

  /// Whether this peer's own program has held up the sender for that long.
  bool has_missed(const Overdue& overdue) const { return away_ > 0 && away_ >= overdue.seconds; }

 private:
  const double timeout_;
  double waited_ = 0;
  double away_ = 0;
  double next_notice_ = 0;
};

}  // namespace rumor
