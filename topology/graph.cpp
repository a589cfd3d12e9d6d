#include "topology/graph.h"

#include <bit>
#include <functional>

#include "core/util/text.h"

namespace rumor {

std::string_view name_of(Rotation rotation) {
  if (rotation == Rotation::kNone) return "";
  return rotation == Rotation::kShiftOne ? "shift_one" : "one_peer_exponential";
}

Graph::Graph(std::size_t size, const std::vector<Edge>& edges) : neighbours_(size), tree_(size) {
  for (const auto& [a, b] : edges) {
    if (a == b) continue;
    neighbours_.at(a).push_back(b);
    neighbours_.at(b).push_back(a);
  }
  for (Rank rank = 0; rank < size; ++rank) {
    std::vector<Rank>& list = neighbours_[rank];
    std::ranges::sort(list, std::less(), [&](Rank other) { return neighbour_order(rank, other); });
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

bool Graph::has_edge(Rank a, Rank b) const {
  const auto order = [&](Rank other) { return (a + size() - other) % size(); };
  return std::max(a, b) < size() &&
         std::ranges::binary_search(neighbours_[a], order(b), std::less(), order);
}

double Graph::weight(Rank a, Rank b) const {
  return weights.empty() ? mixing_weight<double>(degree(a), degree(b))
                         : weights.at(std::minmax(a, b));
}

std::size_t Graph::period() const {
  if (rotation == Rotation::kShiftOne) return (size() + 1) / 2;
  return std::max<std::size_t>(std::bit_width(size() - 1), 1);
}

// shift_one pairs the two halves as Bagua does. With an odd number, one partner is missing.
std::optional<Rank> Graph::target(Rank rank, std::uint64_t turn) const {
  const std::size_t turns = period();
  turn %= turns;
  Rank other = (rank + (Rank{1} << turn % 64)) % size();
  if (rotation == Rotation::kShiftOne) {
    other = rank < turns ? (rank + turn) % turns + turns : (rank - turn) % turns;
  }
  return other == rank || other == size() ? std::nullopt : std::optional(other);
}

std::string Graph::describe_mixing() const {
  std::string text(name_of(rotation));
  for (const auto& [edge, weight] : weights) text += shortest(weight) + " ";
  return text;
}

}  // namespace rumor
