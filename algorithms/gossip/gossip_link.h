#pragma once

#include <optional>

#include "algorithms/gossip/receive_queue.h"
#include "algorithms/gossip/speculative_send.h"
#include "algorithms/gossip/spread_snapshot.h"
#include "algorithms/staleness/offers.h"

namespace rumor {

/// What gossip knows about one neighbour, from the opening of the link to the neighbour's last
/// round.
struct GossipLink {
  enum class State {
    kConnected,   ///< The neighbour has no weights yet.
    kSubscribed,  ///< It has weights, and waits for our first snapshot.
    kPublishing,  ///< It has what our diffs build on. Each end waits for the other's rounds.
    kLeft,        ///< It left while we published to it. Its last rounds are still mixed.
    kLeftEarly,   ///< It left before we published to it, and may have founded the run with us.
  };

  /// The snapshot that this peer has yet to send on the link.
  enum class PendingSnapshot {
    kNone,
    kPlain,    ///< It only sets the neighbour's replica of us.
    kMixable,  ///< The neighbour also mixes it, as our current round.
  };

  bool has_left() const { return state == State::kLeft || state == State::kLeftEarly; }
  /// Whether the neighbour has weights and is still there.
  bool is_active() const { return state == State::kSubscribed || state == State::kPublishing; }
  /// Whether the link takes part in our rounds.
  bool is_in_rounds() const { return state == State::kPublishing || state == State::kLeft; }
  bool counts_in_degree() const { return is_active() || state == State::kLeft; }
  bool needs_snapshot() const { return is_active() && pending_snapshot != PendingSnapshot::kNone; }

  /// This peer has its starting weights. `is_founder` says that both ends founded the run together.
  /// `same_weights` says that they did so by a broadcast, so that no snapshot need travel.
  void start(bool is_founder, bool same_weights, Outbox& outbox);
  void on_subscribe(const Subscribe& subscribe);
  /// The neighbour has left on purpose. Returns false if nothing that it sent is still needed.
  bool on_leave();
  /// Marks our replica of the neighbour as wrong, and asks it for a snapshot.
  void resync_replica(Outbox& outbox);

  /// Nothing that this peer has sent so far may be mixed.
  void forget_sent();
  /// Nothing that has arrived so far may be mixed.
  void bar_received();
  bool is_barred(const Publication& theirs) const { return theirs.round < barred_before; }

  Rank neighbour = 0;
  bool opened_before_faults = false;
  PendingSnapshot pending_snapshot = PendingSnapshot::kNone;
  State state = State::kConnected;
  bool awaits_snapshot = true;
  bool awaits_average = false;  ///< The neighbour is about to say that it took our last average.
  Publication sent{};           ///< The `degree` and `has_extra_links` of our last round.
  std::uint64_t barred_before = 0;
  std::optional<std::size_t> replica{};
  std::optional<std::size_t> offer_copy{};  ///< The replica that holds the weights of our offer.
  Offers offers{};
  ReceiveQueue queue{};
  DiffHeads heads{};
  SpreadSnapshot snapshot{};
};

}  // namespace rumor
