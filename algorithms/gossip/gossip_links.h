#pragma once

#include <functional>
#include <vector>

#include "algorithms/gossip/gossip_link.h"

namespace rumor {

/// A peer's gossip links, in the order in which their pulls are summed. It assigns their replicas,
/// and sends publications on them.
class GossipLinks {
 public:
  using Predicate = std::function<bool(const GossipLink&)>;

  /// The references must outlive this.
  GossipLinks(const EngineContext& context, Rank self, const Mixing& mixing, Outbox& outbox)
      : context_(context), self_(self), mixing_(mixing), outbox_(outbox) {}

  auto begin() { return links_.begin(); }
  auto end() { return links_.end(); }
  auto begin() const { return links_.begin(); }
  auto end() const { return links_.end(); }
  /// Returns null if there is no link to that peer.
  GossipLink* find(Rank neighbour);
  std::vector<Rank> ids_where(const Predicate& predicate) const;

  /// Adds a link, in place of any earlier link to that peer.
  GossipLink& open(Rank neighbour);
  /// If the neighbour has `left` on purpose, the link stays until its last rounds are mixed.
  void close(Rank neighbour, bool left);
  void drop_if(const Predicate& predicate) { std::erase_if(links_, predicate); }

  /// Fills in what a publication says about the sender's links.
  void describe_in(Publication& publication) const;
  /// One more than the highest replica that a link uses.
  std::size_t replicas() const;
  std::size_t unused_replica() const;

  /// Removes what has arrived up to `round`, as input for the link's replica. Returns nothing while
  /// that replica is not valid.
  std::optional<RoundInput> take_input(GossipLink& link, std::uint64_t round,
                                       const std::optional<KnownAverage>& average);
  void send(GossipLink& link, Publication publication);

 private:
  const EngineContext& context_;
  const Rank self_;
  const Mixing& mixing_;
  Outbox& outbox_;
  std::vector<GossipLink> links_;
};

}  // namespace rumor
