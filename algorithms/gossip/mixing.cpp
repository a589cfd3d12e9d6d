#include "algorithms/gossip/mixing.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

// If a peer gives away at most s of its weight, gains up to 2 * (1 - s) / s are stable. Half that
// leaves room for the links that healing adds. The one-peer graph bears about 2 / period.
double stable_gain(const Graph& graph) {
  if (graph.rotation != Rotation::kNone) {
    return 1 / static_cast<double>(std::max<std::size_t>(graph.period(), 4));
  }
  double most = 2.0 / 3;
  for (Rank rank = 0; rank < graph.size(); ++rank) {
    double shared = 0;
    for (const Rank other : graph.neighbours(rank)) shared += graph.weight(rank, other);
    most = std::max(most, shared);
  }
  return std::max(0.0, (1 - most) / most);
}

}  // namespace

Mixing::Mixing(Rank self, const Graph& graph, const ValidatedOptions& options)
    : self_(self),
      graph_(graph),
      interval_(options.interval),
      rotates_(gossips_in_rotation(graph, options)),
      gain_(options.compression.corrects_skew ? static_cast<float>(stable_gain(graph)) : 0) {
  const auto refuse_if = [&](bool wrong, const char* what) {
    if (wrong) throw InvalidArgument(cat("the graph ", name_of(graph.rotation), what));
  };
  refuse_if(rotates_ && options.compression.algorithm() == Algorithm::kChoco,
            " sends whole weights and keeps no replicas, which choco needs. Use low_precision.");
  refuse_if(rotates_ && options.staleness > 0,
            " mixes each round with one peer's weights of that round, so staleness must be 0.");
  refuse_if(graph.rotation == Rotation::kShiftOne && options.compression.corrects_skew,
            " diverges with skew_correction. Use one_peer_exponential.");
  if (options.compression.corrects_skew && gain_ < 0.001F) {
    throw InvalidArgument("skew_correction needs every peer to keep some weight for itself.");
  }
}

// A turn lasts until each block has been sent.
bool Mixing::sends_to(Rank neighbour, Slice slice) const {
  if (!rotates_ || !graph_.has_edge(self_, neighbour)) return true;
  const std::size_t interval = std::max<std::size_t>({slice.interval, interval_, 1});
  return graph_.target(self_, slice.round / interval) == neighbour;
}

bool Mixing::is_extra_link(Rank neighbour) const {
  return !graph_.weights.empty() && !graph_.has_edge(self_, neighbour);
}

// Neither end can then give away more than it has.
float Mixing::weight(Rank neighbour, const Publication& ours, const Publication& theirs) const {
  const auto usual = mixing_weight<float>(ours.degree, theirs.degree);
  if (graph_.weights.empty() || !graph_.has_edge(self_, neighbour)) return usual;
  const auto given = static_cast<float>(graph_.weight(self_, neighbour));
  return ours.has_extra_links || theirs.has_extra_links ? std::min(given, usual) : given;
}

}  // namespace rumor
