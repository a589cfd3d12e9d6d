#pragma once

#include <deque>
#include <optional>

#include "algorithms/rules.h"
#include "algorithms/tasks.h"

namespace rumor {

/// The rounds of `low_precision`: when to mix and publish, and with which of the neighbours' diffs.
class Rounds {
 public:
  Rounds(const std::vector<Rank>& neighbours, const Rules& rules);

  /// The last round published. Round 0 is the start.
  std::uint64_t round() const { return round_; }
  bool running() const { return stage_ != Stage::kIdle; }

  void begin();
  /// The next round publishes the weights exactly, and does not pull them toward the neighbours'.
  void resync() { snapshot_ = true; }

  /// The work that can be done now. Call `finish` with its result before asking again.
  std::optional<Task> next_task();
  void finish(TaskResult result, std::uint64_t collectives, Outbox& outbox);

  void receive(Rank from, Publication publication);
  void on_leave(Rank from);

  /// Whether a neighbour that had completed at most `collectives` has published a later round.
  bool is_behind(std::uint64_t collectives) const;
  /// The neighbours whose publication of `round()` is still to come.
  std::vector<Rank> awaited() const;
  /// Forgets the unmixed round, once all weights and replicas are the same.
  void reset();

  /// Nothing, while that neighbour is awaited.
  std::optional<Task> read_replica(Rank neighbour) const;

 private:
  enum class Stage { kIdle, kPublish, kMix };

  struct Link {
    Rank neighbour = 0;
    std::uint64_t next_round = 0;
    std::deque<Publication> pending{};
    bool left = false;     // It has said so. Its last publications may be pending.
    bool dropped = false;  // Its publications have run out, so it no longer counts in the degree.
  };

  std::size_t index_of(Rank neighbour) const;
  bool has_current(const Link& link) const;
  bool awaits(const Link& link) const;
  std::vector<NeighbourRound> take_inputs(bool pull);

  std::vector<Link> links_;
  bool overlap_;
  Stage stage_;
  bool started_;
  bool snapshot_;
  bool unmixed_ = false;
  std::uint64_t round_ = 0;
  std::size_t degree_sent_ = 0;
};

}  // namespace rumor
