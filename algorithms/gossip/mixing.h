#pragma once

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// What the graph means for one peer's rounds: whom it sends to, and each neighbour's mixing
/// weight.
class Mixing {
 public:
  /// `context` must outlive this. Throws InvalidArgument if the options do not suit the graph.
  Mixing(const EngineContext& context, Rank self);

  /// Whether this round's payload goes to that neighbour. On a time-varying graph, neighbours take
  /// turns. A link that is not in the graph, such as one to a newcomer, is used in every round.
  bool sends_to(Rank neighbour, Slice slice) const;

  /// Whether the graph gives weights to its edges, and the link to that peer is not one of them.
  bool is_extra_link(Rank neighbour) const;
  /// The weight of a link on a fixed graph, from what both ends sent. Both ends get the same value.
  float weight(Rank neighbour, const Publication& ours, const Publication& theirs) const;

 private:
  Rank self_;
  const Graph& graph_;
  const Schedule& schedule_;
};

}  // namespace rumor
