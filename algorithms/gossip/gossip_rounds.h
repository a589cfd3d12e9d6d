#pragma once

#include <memory>
#include <optional>

#include "algorithms/gossip/rounds.h"

namespace rumor {

/// The sync protocol of gossip with all neighbours at once. In each round, a peer mixes what its
/// neighbours published in the last round, and publishes to all of them.
///
/// With staleness, each link mixes at its own pace, as offers.h describes.
///
/// On a time-varying graph, every link still carries a message per round, so the clock works the
/// same way. Only one of these messages has a payload.
class GossipRounds final : public Rounds {
 public:
  using Rounds::receive;

  /// `services` must outlive this. Throws InvalidArgument if the options do not suit the graph.
  explicit GossipRounds(Services& services);

  void on_new_view() override;
  void start(const Tensors& from) override;
  void adopt(const Tensors& from) override;
  void receive(Rank from, Publication&& publication) override;
  void receive(Rank from, const SnapshotPiece& piece) override;

  void resync() override { resync_ = true; }
  void restore(const RestoreRequest& saved) override;
  void take_average(const Result& average) override;
  Task read_replica(Rank neighbour) override;
  Task next_task(bool paused) override;

 private:
  bool awaits(const GossipLink& link) const override;
  std::uint64_t last_round_to_apply(const GossipLink& link) const;
  float weight_of(const GossipLink& link, const RoundInput& input) const;
  void mix_offers(GossipLink& link, RoundWork& work);

  Task send_snapshots();
  Task send_speculatively();
  RoundWork collect_inputs();
  Task run_round();
  void report(const RoundOutput& output);
  void publish(Publication publication, RoundOutput output);
  void send(GossipLink& link, Publication publication, bool may_offer);

  const bool keeps_replicas_;
  RoundExecutor executor_;
  bool resync_ = false;  // The next round publishes a snapshot, and mixes nothing.
  std::size_t replicas_to_start_ = 0;
  std::uint64_t speculated_round_ = 0;
  std::optional<KnownAverage> average_;
};

/// For `Algorithm::make_protocol`.
std::unique_ptr<SyncProtocol> make_gossip_rounds(Services& services);

}  // namespace rumor
