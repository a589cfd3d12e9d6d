#pragma once

#include <vector>

#include "topology/graph.h"

namespace rumor {

/// A set of edges that share no peer. It gives each rank its partner, or the rank itself.
using Matching = std::vector<Rank>;

/// Splits a graph into few matchings that cover all its edges: as many as its greatest degree if
/// the graph is bipartite. Peers that would be idle in a matching pair up too, where an edge allows
/// it. There is always at least one matching, and the result is the same on every machine.
std::vector<Matching> split_into_matchings(const Graph& graph);

}  // namespace rumor
