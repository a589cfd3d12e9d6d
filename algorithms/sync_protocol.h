#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "algorithms/node/messages.h"
#include "algorithms/node/requests.h"
#include "algorithms/node/task.h"

namespace rumor {

/// Decides when a peer exchanges something, and with whom. The arithmetic is the update rule's.
///
/// A protocol does no I/O. The Node tells it about links, messages and the user's requests. It
/// sends through its `Services`, and it touches tensors only inside the tasks that it returns.
class SyncProtocol {
 public:
  /// What `Peer::stats` and the status report.
  struct Measures {
    std::size_t interval = 0;  ///< The last round's interval with `interval: auto`, or else 0.
    std::uint64_t alignments = 0;
    /// How often the weights were mixed in a collective, while the clock stood still.
    std::uint64_t unclocked_rounds = 0;
    /// The distance from each neighbour's weights, relative to the size of this peer's weights.
    std::map<Rank, double> distances;
  };

  struct ReplicaNeed {
    std::size_t count = 0;
    Rank last_user = 0;  ///< The neighbour whose link must go if there is no memory for that many.
  };

  virtual ~SyncProtocol() = default;

  const Clock& clock() const { return clock_; }
  /// What a joiner gets with this peer's weights. The round is an earlier one if they are out of
  /// date.
  virtual Clock clock_of_weights() const { return clock_; }
  const Measures& measures() const { return measures_; }
  /// Whether it has work under way, other than a wait for the result of a collective.
  virtual bool running() const = 0;
  /// The peers that it works with now.
  virtual std::vector<Rank> neighbours() const = 0;
  /// The neighbours that the work under way waits for.
  virtual std::vector<Rank> awaited() const { return {}; }
  /// How many rounds any peer can get ahead of this one before a message from here reaches it.
  virtual std::uint64_t max_lead() const { return 0; }
  /// Whether this peer may leave now without keeping others from reaching the same last round.
  virtual bool can_stop() const { return true; }
  /// Whether a neighbour's messages show that it trains from another checkpoint.
  virtual bool sees_other_lineage() const { return false; }

  /// How many replicas the back end must hold before the next task.
  virtual ReplicaNeed replica_need() const { return {}; }
  /// The references that a checkpoint must keep, without their values.
  virtual std::vector<Reference> references() const { return {}; }

  // Links and messages. `receive` throws Violation.

  virtual void on_open(Rank neighbour) = 0;
  /// `left` means that the link was closed on purpose, after all its messages arrived.
  virtual void on_close(Rank /*neighbour*/, bool /*left*/) {}
  /// The member list has changed.
  virtual void on_new_view() = 0;
  /// This peer now has its starting weights. The protocol must send Subscribe on every link.
  virtual void start(const Tensors& from) = 0;
  /// This peer has given up its weights for a neighbour's, in the middle of a request.
  virtual void adopt(const Tensors& from) = 0;
  virtual void receive(Rank /*from*/, const Subscribe& /*subscribe*/) {}
  virtual void receive(Rank /*from*/, Publication&& /*publication*/) {}
  virtual void receive(Rank /*from*/, const SnapshotPiece& /*piece*/) {}
  virtual void receive(Rank /*from*/, const Probe& /*probe*/) {}
  virtual void receive(Rank /*from*/, const Progress& /*progress*/) {}

  // The user's requests.

  virtual void begin_step(const StepRequest& request) = 0;
  /// Called only if the algorithm has the trait `reduces_gradients`.
  virtual void begin_reduce(const ReduceRequest& /*request*/) {}
  /// The user has replaced the weights, and the published weights now equal them.
  virtual void resync() = 0;
  /// The tensors now come from a checkpoint.
  virtual void restore(const RestoreRequest& saved) = 0;
  /// The tensors are now this result of `average()`.
  virtual void take_average(const Result& average) = 0;
  /// Called until it, or the task that it returns, has put a payload or an error in the outcome.
  virtual Task read_replica(Rank neighbour) = 0;

  // Collectives, which peers may enter after different numbers of rounds.

  /// What this peer tells the others about itself as it enters a collective.
  virtual CallerState caller_state() const { return {}; }
  /// Returns the round at which this peer waits for the others to enter. It may instead begin a
  /// round to keep up with them, and return nothing.
  virtual std::optional<std::uint64_t> wait_in_collective() { return 0; }
  /// All peers have entered, so a round that `wait_in_collective` began is no longer needed.
  virtual void cancel_round() {}

  /// The tensor work that can be done now, if any. While `paused`, no round may complete.
  virtual Task next_task(bool paused) = 0;

 protected:
  Clock clock_;
  Measures measures_;
};

}  // namespace rumor
