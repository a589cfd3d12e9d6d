#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "algorithms/membership/member_list.h"
#include "algorithms/node/engine_context.h"
#include "algorithms/pairwise/matchings.h"

namespace rumor {

/// Says who this peer's partner is in each round, and how strongly the two pull.
///
/// Peers with the same member list name each other. While their lists differ, an offer may find no
/// answer, which only costs that turn.
class Pairing {
 public:
  /// The references must outlive this.
  Pairing(const EngineContext& context, const MemberList& member_list);

  /// Call this before the other methods, whenever the member list may have changed.
  void follow_member_list();
  /// How many peers the matchings are for.
  std::size_t peers() const { return plan_->ids.size(); }
  /// After how many turns a block meets the same partner again.
  std::size_t matchings() const { return plan_->matchings.size(); }
  std::optional<Rank> partner(Slice slice) const;
  /// As in ExchangePlan. Both ends of a link get the same weight.
  float weight(Rank neighbour) const;
  float momentum_share(std::size_t interval);

 private:
  struct Plan {
    std::vector<Rank> ids;  // Sorted. The edges and the matchings use positions in this list.
    std::vector<Edge> edges;
    std::vector<Matching> matchings;
    std::map<std::size_t, float> momentum_shares{};  // By interval.
  };

  const EngineContext& context_;
  const MemberList& member_list_;
  std::shared_ptr<Plan> planned_;  // For the topology's graph.
  std::shared_ptr<Plan> plan_;
  std::uint64_t view_ = 0;
  double greatest_weight_ = 0;
};

}  // namespace rumor
