#include "topology/graph.h"

#include <functional>

namespace rumor {

Graph::Graph(std::size_t size, const std::vector<Edge>& edges) : neighbours_(size), tree_(size) {
  for (const auto& [a, b] : edges) {
    if (a == b) continue;
    neighbours_.at(a).push_back(b);
    neighbours_.at(b).push_back(a);
  }
  for (Rank rank = 0; rank < size; ++rank) {
    std::vector<Rank>& list = neighbours_[rank];
    std::ranges::sort(list, std::less(), [&](Rank other) { return (rank + size - other) % size; });
    list.erase(std::unique(list.begin(), list.end()), list.end());
  }

  std::vector<Rank> queue = {0};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Rank rank = queue[next];
    for (const Rank other : neighbours_.at(rank)) {
      if (other == 0 || tree_[other].parent) continue;
      tree_[other].parent = rank;
      tree_[rank].children.push_back(other);
      queue.push_back(other);
    }
  }
  for (Rank rank = queue.back(); rank != 0; rank = *tree_[rank].parent) ++depth_;
}

std::vector<Edge> Graph::edges() const {
  std::vector<Edge> edges;
  for (Rank rank = 0; rank < size(); ++rank) {
    for (const Rank other : neighbours_[rank]) {
      if (rank < other) edges.emplace_back(rank, other);
    }
  }
  std::ranges::sort(edges);
  return edges;
}

std::vector<Rank> Graph::unreachable() const {
  std::vector<Rank> ranks;
  for (Rank rank = 1; rank < size(); ++rank) {
    if (!tree_[rank].parent) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace rumor
