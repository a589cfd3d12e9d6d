#pragma once

#include <map>
#include <vector>

#include "algorithms/gossip/rounds.h"
#include "algorithms/pairwise/pair_link.h"
#include "algorithms/pairwise/pairing.h"
#include "algorithms/pairwise/turn_executor.h"

namespace rumor {

/// The sync protocol of pairwise gossip.
///
/// In each round, one slice takes its outer step, and the peer sends an offer for it to one
/// partner. The other neighbours get an empty publication, which keeps the clock. If two peers have
/// made each other an offer in the same round, both exchange them `staleness + 1` rounds later.
/// That delay is fixed, so timing changes no result.
///
/// No weights ever travel in float32. A link opens with an empty snapshot, and its reference starts
/// from zero.
class PairwiseTurns final : public Rounds {
 public:
  using Rounds::receive;

  /// `services` must outlive this.
  explicit PairwiseTurns(Services& services);

  std::vector<Reference> references() const override;

  void on_open(Rank neighbour) override;
  void on_new_view() override;
  void start(const Tensors& from) override;
  void adopt(const Tensors& from) override;
  void receive(Rank from, Publication&& publication) override;

  void resync() override;
  void restore(const RestoreRequest& saved) override;
  void take_average(const Result& average) override;
  Task read_replica(Rank neighbour) override;
  Task next_task(bool paused) override;

 private:
  std::uint64_t allowed_lag() const override;
  bool awaits(const GossipLink& link) const override;
  std::size_t interval_of(Slice slice) const {
    return services_.context.schedule.interval_of(slice);
  }
  void reset(Rank neighbour) { pairs_[neighbour] = {.cold_turns = warm_up_turns_}; }
  void load_reference(GossipLink& link, Reference reference);
  void withdraw_offers();

  Task open_links();
  Task run_round();
  void collect_pairs(GossipLink& link, TurnWork& work);
  void match(GossipLink& link, Publication theirs, TurnWork& work);
  bool overlaps_offer_in_flight(Slice slice) const;
  std::optional<Rank> plan_offer(Publication& publication, TurnWork& work);
  void send(GossipLink& link, Publication publication, const TurnOutput& output, bool is_partner);

  const double warm_up_turns_;
  Pairing pairing_;
  TurnExecutor executor_;
  std::map<Rank, PairLink> pairs_;  // It has an entry for each of the links.
  std::vector<Reference> references_to_load_;
  bool forgets_momentum_ = false;
  JumpReport jumps_;  // The greatest of the neighbours' reports since this peer last published.
};

}  // namespace rumor
