#include "algorithms/pairwise/pairing.h"

#include <numeric>

#include "algorithms/pairwise/momentum_share.h"
#include "algorithms/pairwise/outer_schedule.h"

namespace rumor {

Pairing::Pairing(const EngineContext& context, const MemberList& member_list)
    : context_(context), member_list_(member_list) {
  const Graph& graph = context.topology.graph;
  if (!context.protocol_cache.has_value()) {
    std::vector<Rank> ranks(graph.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    context.protocol_cache =
        std::make_shared<Plan>(Plan{std::move(ranks), {}, split_into_matchings(graph)});
  }
  plan_ = planned_ = std::any_cast<std::shared_ptr<Plan>>(context.protocol_cache);
  for (const auto& [edge, weight] : graph.weights)
    greatest_weight_ = std::max(greatest_weight_, weight);
}

// Peers that finish change the list at moments that depend on timing. The topology's matchings stay
// until there is a link outside them, so that those moments change no result.
void Pairing::follow_member_list() {
  if (std::exchange(view_, member_list_.view()) == member_list_.view()) return;
  std::vector<Rank> ids = member_list_.present();
  std::ranges::sort(ids);
  std::vector<Edge> edges;
  bool has_extra_link = false;
  for (std::size_t at = 0; at < ids.size(); ++at) {
    for (const Rank other : member_list_.links(ids[at])) {
      const auto found = std::ranges::lower_bound(ids, other);
      if (found == ids.end() || *found != other || !member_list_.lists(other, ids[at])) continue;
      edges.emplace_back(at, found - ids.begin());
      has_extra_link = has_extra_link || !context_.topology.graph.has_edge(ids[at], other);
    }
  }
  if (!has_extra_link) {
    plan_ = planned_;
  } else if (ids != plan_->ids || edges != plan_->edges) {
    std::vector<Matching> matchings = split_into_matchings({ids.size(), edges});
    plan_ = std::make_shared<Plan>(Plan{std::move(ids), std::move(edges), std::move(matchings)});
  }
}

// Each block moves on by one matching per turn. Successive rounds use successive matchings too,
// which spreads the traffic evenly over the links.
std::optional<Rank> Pairing::partner(Slice slice) const {
  const std::vector<Rank>& ids = plan_->ids;
  const auto self = std::ranges::lower_bound(ids, member_list_.self().id);
  if (self == ids.end() || *self != member_list_.self().id) return std::nullopt;
  const std::size_t interval = context_.schedule.interval_of(slice);
  const std::uint64_t number = slice.round / interval + slice.round % interval;
  const Rank other = ids[plan_->matchings[number % plan_->matchings.size()][self - ids.begin()]];
  return other == *self ? std::nullopt : std::optional(other);
}

float Pairing::weight(Rank neighbour) const {
  const Graph& graph = context_.topology.graph;
  const Rank self = member_list_.self().id;
  if (greatest_weight_ == 0 || !graph.has_edge(self, neighbour)) return 0.5F;
  return static_cast<float>(graph.weight(self, neighbour) / greatest_weight_ / 2);
}

float Pairing::momentum_share(std::size_t interval) {
  const auto [entry, is_new] = plan_->momentum_shares.try_emplace(interval);
  if (is_new) {
    const OuterStep step = outer_step(context_.options, interval, peers(), kMaxCount);
    entry->second = choose_momentum_share(plan_->matchings, step);
  }
  return entry->second;
}

}  // namespace rumor
