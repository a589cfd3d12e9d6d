#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "runtime/grpc/event_loop.h"
#include "topology/graph.h"

namespace rumor {

/// Measures where a peer's time goes, for its status. A time per step is a mean over about the last
/// 16 steps, or the current step's time if that is already longer.
class StepTimings {
 public:
  /// Returns how long the last step took without its waits, or 0 for the first step.
  double begin_step();
  void add_wait(Seconds waited, const std::vector<Rank>& awaited);
  /// A message has taken that long from its first frame to its last.
  void add_transfer(Seconds time) { link_seconds_ += step_began_ ? time.count() : 0; }

  /// The share of all steps' time that went to waits, if that is most of it and the links explain
  /// it.
  std::optional<double> share_lost_to_links() const;

  double seconds_waiting() const { return waiting_.total; }
  double seconds_waiting_for(Rank neighbour) const { return waits_for(neighbour).total; }
  /// 0 until the first step has begun.
  double work_per_step() const { return std::max(work_, worked()); }
  double wait_per_step() const { return waiting_.per_step(); }
  double wait_per_step_for(Rank neighbour) const { return waits_for(neighbour).per_step(); }

  std::optional<double> loss;
  std::map<Rank, double> round_trips;

 private:
  struct Waits {
    double total = 0;
    double in_step = 0;
    double mean = 0;

    double per_step() const { return std::max(mean, in_step); }
  };

  double worked() const;
  Waits waits_for(Rank neighbour) const;

  std::optional<std::chrono::steady_clock::time_point> step_began_;
  double steps_ = 0;
  double work_ = 0;
  double total_work_ = 0;
  double link_seconds_ = 0;  // The transfers, and one round trip per step.
  Waits waiting_;
  std::map<Rank, Waits> by_neighbour_;
};

}  // namespace rumor
