#include "algorithms/gossip/gossip_links.h"

#include <algorithm>

namespace rumor {

GossipLink* GossipLinks::find(Rank neighbour) {
  const auto link = std::ranges::find(links_, neighbour, &GossipLink::neighbour);
  return link == links_.end() ? nullptr : &*link;
}

std::vector<Rank> GossipLinks::ids_where(const Predicate& predicate) const {
  std::vector<Rank> ids;
  for (const GossipLink& link : links_) {
    if (predicate(link)) ids.push_back(link.neighbour);
  }
  return ids;
}

GossipLink& GossipLinks::open(Rank neighbour) {
  close(neighbour, false);
  const auto order = [this](Rank id) { return context_.topology.graph.neighbour_order(self_, id); };
  const auto place = std::ranges::find_if(
      links_, [&](const GossipLink& link) { return order(link.neighbour) > order(neighbour); });
  return *links_.insert(place, GossipLink{neighbour});
}

void GossipLinks::close(Rank neighbour, bool left) {
  GossipLink* link = find(neighbour);
  if (link != nullptr && left && link->on_leave()) return;
  drop_if([&](const GossipLink& it) { return it.neighbour == neighbour; });
}

void GossipLinks::describe_in(Publication& publication) const {
  for (const GossipLink& link : links_) {
    if (!link.counts_in_degree()) continue;
    ++publication.degree;
    if (mixing_.is_extra_link(link.neighbour)) publication.has_extra_links = true;
  }
}

std::size_t GossipLinks::replicas() const {
  std::size_t count = 0;
  for (const GossipLink& link : links_) {
    for (const auto& used : {link.replica, link.offer_copy})
      count = std::max(count, used ? *used + 1 : 0);
  }
  return count;
}

std::size_t GossipLinks::unused_replica() const {
  std::size_t replica = 0;
  const auto uses = [&](const GossipLink& it) {
    return it.replica == replica || it.offer_copy == replica;
  };
  while (std::ranges::any_of(links_, uses)) ++replica;
  return replica;
}

std::optional<RoundInput> GossipLinks::take_input(GossipLink& link, std::uint64_t round,
                                                  const std::optional<KnownAverage>& average) {
  const std::size_t waiting = link.queue.pending().size();
  std::vector<Publication> backlog = link.queue.take(round, average);
  if (!link.queue.applied()) {
    const bool dropped_some = link.queue.pending().size() < waiting;
    if (dropped_some) link.resync_replica(outbox_);
    return std::nullopt;
  }
  if (!link.replica) link.replica = unused_replica();
  return RoundInput{link.neighbour, *link.replica, 0, std::move(backlog)};
}

// Without replicas, a neighbour that will not mix this round does not need our weights.
void GossipLinks::send(GossipLink& link, Publication publication) {
  using Kind = Publication::Kind;
  if (!mixing_.sends_to(link.neighbour, publication.slice())) publication.degree = 0;
  if (!context_.rule.keeps_replicas() && publication.degree == 0) {
    publication.kind = Kind::kWhole;
    publication.payload.clear();
  }
  link.sent = {.degree = publication.degree, .has_extra_links = publication.has_extra_links};
  if (link.has_left()) return;
  if (publication.kind != Kind::kDiff)
    return outbox_.push_back({link.neighbour, std::move(publication)});
  for (Publication& message : link.heads.send_diff(std::move(publication), context_.schedule)) {
    outbox_.push_back({link.neighbour, std::move(message)});
  }
}

}  // namespace rumor
