#pragma once

#include <optional>
#include <vector>

#include "algorithms/gossip/gossip_links.h"
#include "algorithms/interval/adaptive_interval.h"
#include "algorithms/node/services.h"
#include "algorithms/sync_protocol.h"

namespace rumor {

/// The clock of the sync protocols in which every link carries one publication per round. A
/// subclass decides what the publications hold, and how they are mixed.
///
/// The round is a logical clock. A peer waits until no neighbour is more than `staleness` rounds
/// behind it. It skips rounds so as to be no more than `staleness` behind any neighbour. Together,
/// these rules bound the messages that can queue on a link.
class Rounds : public SyncProtocol {
 public:
  using SyncProtocol::receive;

  const GossipLinks& links() const { return links_; }

  bool running() const final { return stage_ != Stage::kIdle; }
  std::vector<Rank> neighbours() const final { return links_.ids_where(&GossipLink::is_in_rounds); }
  std::vector<Rank> awaited() const final;
  std::uint64_t max_lead() const final;
  bool sees_other_lineage() const final;
  ReplicaNeed replica_need() const final;

  void on_open(Rank neighbour) override;
  void on_close(Rank neighbour, bool left) final { links_.close(neighbour, left); }
  void receive(Rank from, const Subscribe& subscribe) final {
    links_.find(from)->on_subscribe(subscribe);
  }
  void receive(Rank from, const Probe& probe) final;

  void begin_step(const StepRequest& request) final;
  std::optional<std::uint64_t> wait_in_collective() final;
  void cancel_round() final { stage_ = Stage::kIdle; }

 protected:
  enum class Stage {
    kIdle,
    kPublish,
    kMix,  ///< Without overlap: waits to mix the round that it has just published.
  };

  /// `services` must outlive this. Throws InvalidArgument if the options do not suit the graph.
  explicit Rounds(Services& services);

  /// How many rounds a neighbour may be behind. It must not exceed the staleness.
  virtual std::uint64_t allowed_lag() const { return staleness_; }
  /// Whether the round under way must wait for that neighbour.
  virtual bool awaits(const GossipLink& link) const = 0;

  /// Whether a round is under way, and only the neighbours can hold it up.
  bool wants_round(bool paused) const;
  /// Whether the round under way must only keep the clock going. While a program waits for a mean
  /// of numbers, its model may hold other weights than those that it trains, such as their EMA.
  bool is_idle_round() const { return !is_step_ && services_.collectives.is_of_numbers(); }
  bool is_current(const GossipLink& link) const;
  /// The clock after `next`, if the user's step ends with that publication and need not wait for
  /// it.
  std::optional<Clock> step_end(const std::optional<Publication>& next) const;
  /// False if the neighbour may have published that while it was on another side.
  bool is_from_own_side(const GossipLink& link, const Publication& theirs) const;
  /// The last publication that was taken from the link's queue, if it is from this peer's side.
  const Publication* applied_from_own_side(const GossipLink& link) const;

  /// Throws Violation if the publication is out of turn.
  void enqueue(GossipLink& link, Publication publication);
  /// Drops the links to neighbours that have left, once their last rounds have been taken.
  void drop_spent_links();
  /// The round, progress and vote of this peer's next publication.
  Publication next_publication(Publication::Kind kind);
  /// Fills in what must be known at the moment when a publication is sent.
  void stamp(const GossipLink& link, Publication& publication) const;
  void on_published(const Publication& publication);

  Services& services_;
  const ValidatedOptions& options_;
  const std::uint64_t staleness_;
  const Mixing mixing_;
  GossipLinks links_;
  Stage stage_ = Stage::kIdle;
  std::optional<AdaptiveInterval> adaptive_interval_;
  IntervalVote vote_;  ///< As sent in the last round.

 private:
  IntervalVote vote_for(std::uint64_t round);

  bool is_step_ = false;  // The round follows an optimizer step, and is not part of a collective.
};

}  // namespace rumor
