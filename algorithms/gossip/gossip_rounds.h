#pragma once

#include <optional>
#include <vector>

#include "algorithms/gossip/adaptive_interval.h"
#include "algorithms/gossip/mixing.h"
#include "algorithms/gossip/receive_queue.h"
#include "algorithms/node/tasks.h"
#include "algorithms/validated_options.h"

namespace rumor {

/// Where a peer stands in its rounds: what a checkpoint keeps beside the weights.
struct Clock {
  std::uint64_t round = 0;     ///< The last one published. Round 0 is the start.
  std::uint64_t progress = 0;  ///< Steps, taken or skipped while the neighbours went on.
  bool unmixed = false;        ///< The last round is still to be mixed.
};

/// When to mix and publish, and with which of the neighbours' diffs, on links that come and go.
///
/// The round is a logical clock. A peer waits until no neighbour is more than `staleness` behind
/// it, and skips rounds to be no more than that behind any. Both bound what can queue.
///
/// In a rotation, every link still has each round, so the clock is the same; but only one has its
/// payload. Under `allreduce` nothing is published on any link, and a round only keeps the weights.
class GossipRounds {
 public:
  /// `graph` is the topology's, and must outlive this. Links are summed downward from `self`, as in
  /// it.
  GossipRounds(Rank self, const Graph& graph, const ValidatedOptions& options);

  const Clock& clock() const { return clock_; }
  /// That of the last round, with `interval: auto`; else 0.
  std::size_t interval() const { return word_.interval; }
  bool keeps_replicas() const { return gossips_ && !mixing_.rotates(); }
  bool running() const { return stage_ != Stage::kIdle; }
  /// Those that this peer publishes to, or still has a round of.
  std::vector<Rank> neighbours() const;
  /// Those that the next round has to wait for.
  std::vector<Rank> awaited() const;
  /// The publications that wait to be mixed.
  std::size_t queued() const;

  /// A link is `initial` if it is one of the topology's, and opened before any fault.
  void on_open(Rank neighbour, bool initial, Outbox& outbox);
  /// If the neighbour has `left`, its last rounds are still mixed.
  void on_close(Rank neighbour, bool left);
  /// Stops expecting every neighbour to take the last average.
  void on_new_view();
  std::size_t initial_links() const;
  /// This peer has its weights.
  void start(const Tensors& from, Outbox& outbox);

  void receive(Rank from, const Subscribe& subscribe);
  /// Throws Violation.
  void receive(Rank from, Publication publication);

  void note_step(double seconds);
  /// Begins a round, after an optimizer step or in a collective.
  void begin(bool step);
  void cancel() { stage_ = Stage::kIdle; }
  /// The next round publishes the weights exactly, and does not pull them toward the neighbours'.
  void resync() { resync_ = true; }
  /// The weights are now those of a checkpoint.
  void restore(const Clock& clock);
  /// Under `allreduce`: the weights are now those of peers that have got this far.
  void skip_to(std::uint64_t round, std::uint64_t progress);
  /// The weights are now this average. Drops the unmixed round, and tells the neighbours.
  void adopt(KnownAverage average, bool all_follow, std::uint64_t collectives, Outbox& outbox);

  /// Whether a neighbour that had completed at most `collectives` has published a later round.
  bool is_behind(std::uint64_t collectives) const;
  bool owes_snapshot() const;

  /// The work that can be done now. Call `finish` with its result before asking again.
  std::optional<Task> next_task(Outbox& outbox);
  /// While a round waits, and all links are in step: its likely task. The backlog of an input is
  /// its diff, or empty if that is awaited.
  std::optional<RoundTask> predict_diff() const;
  /// Nothing, while that neighbour is awaited or its replica is being mended.
  std::optional<Task> read_replica(Rank neighbour, Outbox& outbox);
  /// Whether what `read_replica` waits for is on its way.
  bool expects_replica(Rank neighbour);
  void finish(TaskResult result, std::uint64_t collectives, Outbox& outbox);
  /// That neighbour's replica has failed its audit.
  void mend(Rank neighbour, Outbox& outbox);

 private:
  enum class Stage { kIdle, kPublish, kMix };

  // The snapshot that this peer owes on a link.
  enum class Debt { kNone, kPlain, kMixable };

  struct Link {
    Rank neighbour = 0;
    bool initial = false;
    bool subscribed = false;  // It has weights, or is sure to get the same as ours.
    bool publishing = false;  // It has what our diffs build on.
    bool left = false;
    Debt debt = Debt::kPlain;
    bool asked = false;       // It has asked for a snapshot.
    bool mending = false;     // We have asked for one.
    bool marker_due = false;  // It is about to take our last average.
    Publication sent{};       // Only its `degree` and `has_extra_links`.
    std::optional<std::size_t> replica{};
    ReceiveQueue inflow{};
  };

  Link* find(Rank neighbour);
  bool is_current(const Link& link) const;
  bool awaits(const Link& link) const;
  std::size_t degree() const;
  std::size_t replicas() const;
  bool is_mixable(const Link& link, const NeighbourRound& input) const;
  void send(Link& link, Publication publication, Outbox& outbox) const;
  bool has_extra_links() const;
  std::optional<NeighbourRound> take_input(Link& link, Outbox& outbox);
  const Publication* find_resumed() const;
  IntervalVote pace_for(std::uint64_t round);
  RoundTask plan_round(Outbox& outbox);
  void publish(TaskResult result, std::uint64_t collectives, Outbox& outbox);
  void pay_snapshots(const Payload& flat, std::uint64_t collectives, Outbox& outbox);

  const Rank self_;
  const std::size_t size_;
  const Mixing mixing_;
  const bool gossips_;
  const bool overlap_;
  const bool broadcast_;
  const std::size_t staleness_;
  std::vector<Link> links_;
  bool started_ = false;
  Clock clock_;
  std::optional<AdaptiveInterval> pace_;
  IntervalVote word_;  // Of the last round.
  Stage stage_ = Stage::kIdle;
  bool stepping_ = false;
  bool resync_ = false;
  bool pristine_ = false;  // It began at round 0, and knows of no checkpoint.
  bool resumed_ = false;   // The weights are a checkpoint's, and no round has changed them.
  std::optional<KnownAverage> average_;

  // The task that is out.
  enum class Work { kNone, kRound, kSnapshot };
  Work work_ = Work::kNone;
  Publication draft_;
};

}  // namespace rumor
