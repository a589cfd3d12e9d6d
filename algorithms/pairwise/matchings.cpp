#include "algorithms/pairwise/matchings.h"

#include <numeric>

namespace rumor {
namespace {

bool is_idle(const Matching& matching, Rank rank) { return matching[rank] == rank; }

void pair_up(Matching& matching, Rank a, Rank b) {
  matching[a] = b;
  matching[b] = a;
}

Matching& add_matching(std::vector<Matching>& matchings, std::size_t size) {
  Matching& matching = matchings.emplace_back(size);
  std::iota(matching.begin(), matching.end(), 0);
  return matching;
}

// `a` is idle in `first`, and `b` in `second`. This frees `b` in `first` too, by swapping the two
// matchings along the path from `b` that alternates between them (a Kempe chain). It fails if the
// path ends at `a`, which takes a cycle of odd length.
bool make_room(Matching& first, Matching& second, Rank a, Rank b) {
  std::vector<Rank> path = {b};
  for (bool in_first = true; !is_idle(in_first ? first : second, path.back()); in_first = !in_first)
    path.push_back((in_first ? first : second)[path.back()]);
  if (path.back() == a) return false;
  for (const Rank rank : path) std::swap(first[rank], second[rank]);
  return true;
}

Matching& find_room(std::vector<Matching>& matchings, Rank a, Rank b) {
  const auto first_with_idle = [&](Rank one, Rank other) {
    return std::ranges::find_if(
        matchings, [=](const Matching& it) { return is_idle(it, one) && is_idle(it, other); });
  };
  if (const auto both = first_with_idle(a, b); both != matchings.end()) return *both;
  Matching& first = *first_with_idle(a, a);
  if (make_room(first, *first_with_idle(b, b), a, b)) return first;
  return add_matching(matchings, first.size());
}

}  // namespace

std::vector<Matching> split_into_matchings(const Graph& graph) {
  std::size_t degree = 1;
  for (Rank rank = 0; rank < graph.size(); ++rank) degree = std::max(degree, graph.degree(rank));
  std::vector<Matching> matchings;
  while (matchings.size() < degree) add_matching(matchings, graph.size());
  for (const auto& [a, b] : graph.edges()) pair_up(find_room(matchings, a, b), a, b);

  for (Matching& matching : matchings) {
    for (Rank rank = 0; rank < graph.size(); ++rank) {
      if (!is_idle(matching, rank)) continue;
      const std::vector<Rank>& others = graph.neighbours(rank);
      const auto other =
          std::ranges::find_if(others, [&](Rank it) { return is_idle(matching, it); });
      if (other != others.end()) pair_up(matching, rank, *other);
    }
  }
  return matchings;
}

}  // namespace rumor
