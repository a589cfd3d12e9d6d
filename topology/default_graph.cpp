#include "topology/default_graph.h"

#include <algorithm>

namespace rumor {
namespace {

constexpr std::string_view kRewiredNotice =
    "peers that only dial cannot reach each other without a relay, so the default graph links them "
    "to peers that have an address.";

}  // namespace

void set_default_graph(Topology& topology, Graph (*generate)(std::size_t size)) {
  const std::size_t size = topology.names.size();
  topology.graph = generate(size);
  topology.graph_given = false;
  std::erase(topology.notices, kRewiredNotice);

  std::vector<Rank> listeners;
  for (Rank rank = 0; rank < size; ++rank) {
    if (!topology.is_dial_only(rank)) listeners.push_back(rank);
  }
  const auto can_link = [&](const Edge& it) { return topology.can_link(it.first, it.second); };
  if (listeners.empty() || std::ranges::all_of(topology.graph.edges(), can_link)) return;

  std::vector<Edge> edges;
  for (const auto& [a, b] : generate(listeners.size()).edges())
    edges.emplace_back(listeners[a], listeners[b]);
  // The listeners take turns, so that their degrees stay even.
  std::size_t turn = 0;
  for (Rank rank = 0; rank < size; ++rank) {
    if (!topology.is_dial_only(rank)) continue;
    const std::size_t degree = std::min(topology.graph.degree(rank), listeners.size());
    for (std::size_t i = 0; i < degree; ++i)
      edges.emplace_back(rank, listeners[turn++ % listeners.size()]);
  }
  topology.graph = Graph(size, edges);
  topology.notices.emplace_back(kRewiredNotice);
}

}  // namespace rumor
