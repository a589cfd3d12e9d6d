#include "algorithms/gossip/mixing.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor {

Mixing::Mixing(const EngineContext& context, Rank self)
    : self_(self), graph_(context.topology.graph), schedule_(context.schedule) {
  if (!graph_.is_time_varying() || context.rule.sends == UpdateRule::Sends::kOffers) return;
  if (context.rule.keeps_replicas()) {
    throw InvalidArgument(cat("the graph ", name_of(graph_.rotation),
                              " sends whole weights and keeps no replicas, which ",
                              context.options.algorithm, " needs. Use low_precision."));
  }
  if (context.options.staleness > 0) {
    throw InvalidArgument(
        cat("the graph ", name_of(graph_.rotation),
            " mixes each round with one peer's weights of that round, so staleness must be 0."));
  }
}

// A neighbour's turn lasts until each block has been sent.
bool Mixing::sends_to(Rank neighbour, Slice slice) const {
  if (!graph_.is_time_varying() || !graph_.has_edge(self_, neighbour)) return true;
  return graph_.target(self_, slice.round / schedule_.interval_of(slice)) == neighbour;
}

bool Mixing::is_extra_link(Rank neighbour) const {
  return !graph_.weights.empty() && !graph_.has_edge(self_, neighbour);
}

// A peer with extra links caps the given weights, so that its weights never sum to more than 1.
float Mixing::weight(Rank neighbour, const Publication& ours, const Publication& theirs) const {
  const auto usual = mixing_weight<float>(ours.degree, theirs.degree);
  if (graph_.weights.empty() || !graph_.has_edge(self_, neighbour)) return usual;
  const auto given = static_cast<float>(graph_.weight(self_, neighbour));
  return ours.has_extra_links || theirs.has_extra_links ? std::min(given, usual) : given;
}

}  // namespace rumor
