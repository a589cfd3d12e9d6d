#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "algorithms/gossip/adaptive_interval.h"
#include "algorithms/gossip/gossip_links.h"
#include "algorithms/node/services.h"
#include "algorithms/sync_protocol.h"

namespace rumor {

/// The sync protocol of gossip. In each round, a peer mixes what its neighbours published in the
/// last round, and publishes to all of them.
///
/// The round is a logical clock. A peer waits until no neighbour is more than `staleness` rounds
/// behind it. It skips rounds so as to be no more than `staleness` behind any neighbour. Together,
/// these rules bound the messages that can queue on a link.
///
/// With staleness, each link mixes at its own pace, as offers.h describes.
///
/// On a time-varying graph, every link still carries a message per round, so the clock works the
/// same way. Only one of these messages has a payload.
class GossipRounds final : public SyncProtocol {
 public:
  /// `services` must outlive this. Throws InvalidArgument if the options do not suit the graph.
  explicit GossipRounds(Services& services);

  const GossipLinks& links() const { return links_; }

  bool running() const override { return stage_ != Stage::kIdle; }
  std::vector<Rank> neighbours() const override {
    return links_.ids_where(&GossipLink::is_in_rounds);
  }
  std::vector<Rank> awaited() const override;
  std::uint64_t max_lead() const override;
  bool sees_other_lineage() const override;

  void on_open(Rank neighbour) override;
  void on_close(Rank neighbour, bool left) override { links_.close(neighbour, left); }
  void on_new_view() override;
  void start(const Tensors& from) override;
  void adopt(const Tensors& from) override;
  void receive(Rank from, const Subscribe& subscribe) override {
    links_.find(from)->on_subscribe(subscribe);
  }
  void receive(Rank from, Publication&& publication) override;

  void begin_step(const StepRequest& request) override;
  void resync() override { resync_ = true; }
  void restore(const Clock& clock) override;
  void take_average(const Result& average) override;
  Task read_replica(Rank neighbour) override;

  std::optional<std::uint64_t> wait_in_collective() override;
  void cancel_round() override { stage_ = Stage::kIdle; }
  Task next_task(bool paused) override;

 private:
  enum class Stage {
    kIdle,
    kPublish,
    kMix,  // Without overlap: waits to mix the round that it has just published.
  };

  std::uint64_t last_round_to_apply(const GossipLink& link) const;
  bool is_current(const GossipLink& link) const;
  bool awaits(const GossipLink& link) const;
  const Publication* applied_from_own_side(const GossipLink& link) const;
  float weight_of(const GossipLink& link, const RoundInput& input) const;
  void mix_offers(GossipLink& link, RoundWork& work);
  IntervalVote vote_for(std::uint64_t round);

  Task send_snapshots();
  Task send_speculatively();
  RoundWork collect_inputs();
  Task run_round();
  Publication next_publication(const RoundWork& work);
  void report(const RoundOutput& output);
  void publish(Publication publication, RoundOutput output);
  void send(GossipLink& link, Publication publication, bool may_offer);

  Services& services_;
  const ValidatedOptions& options_;
  const std::uint64_t staleness_;
  const bool keeps_replicas_;
  const Mixing mixing_;
  RoundExecutor executor_;
  GossipLinks links_;

  Stage stage_ = Stage::kIdle;
  bool is_step_ = false;  // The round follows an optimizer step, and is not part of a collective.
  bool resync_ = false;   // The next round publishes a snapshot, and mixes nothing.
  std::size_t replicas_to_start_ = 0;
  std::uint64_t speculated_round_ = 0;
  std::optional<AdaptiveInterval> adaptive_interval_;
  IntervalVote vote_;  // As sent in the last round.
  std::optional<KnownAverage> average_;
};

/// For `Algorithm::make_protocol`.
std::unique_ptr<SyncProtocol> make_gossip_rounds(Services& services);

}  // namespace rumor
