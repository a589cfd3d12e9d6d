#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rumor {

/// A peer's position in the topology, from 0.
using Rank = std::size_t;
using Edge = std::pair<Rank, Rank>;

inline constexpr std::size_t kMaxPeers = 4096;

/// A peer's place in the breadth-first tree from rank 0.
struct TreeNode {
  std::optional<Rank> parent;
  std::vector<Rank> children;
};

/// How a graph varies in time: in each turn, a peer sends along one of its edges.
enum class Rotation { kNone, kOnePeerExponential, kShiftOne };

std::string_view name_of(Rotation rotation);

/// An undirected graph.
class Graph {
 public:
  /// Ignores loops and repeated edges.
  Graph(std::size_t size, const std::vector<Edge>& edges);

  std::size_t size() const { return neighbours_.size(); }
  std::size_t degree(Rank rank) const { return neighbours_[rank].size(); }

  /// The neighbours in the fixed order that every sum uses: downward from `rank`, wrapping around.
  /// On a ring, that is left and then right.
  const std::vector<Rank>& neighbours(Rank rank) const { return neighbours_[rank]; }

  /// The key that sorts `rank`'s neighbours into that order. Newcomers' ids come last.
  std::size_t neighbour_order(Rank rank, Rank other) const {
    return std::max(rank, other) < size() ? (rank + size() - other) % size() : other;
  }

  /// The edges, sorted, each with its lower rank first.
  std::vector<Edge> edges() const;

  const TreeNode& tree(Rank rank) const { return tree_[rank]; }
  /// The number of hops from rank 0 to the farthest peer.
  std::size_t depth() const { return depth_; }
  /// The peers that no path joins to rank 0.
  std::vector<Rank> unreachable() const;

  /// Returns false for ids that are not ranks, such as a newcomer's.
  bool has_edge(Rank a, Rank b) const;
  /// An edge's given weight, or else its Metropolis-Hastings weight.
  double weight(Rank a, Rank b) const;

  bool is_time_varying() const { return rotation != Rotation::kNone; }
  /// The number of turns after which a time-varying graph repeats.
  std::size_t period() const;
  /// The peer that `rank` sends to in that turn, or nothing if it has no partner then.
  std::optional<Rank> target(Rank rank, std::uint64_t turn) const;

  /// The rotation or the weights as text, for peers to compare. Empty if there are none.
  std::string describe_mixing() const;

  Rotation rotation = Rotation::kNone;
  /// The given weights, for all edges or for none. Each edge has its lower rank first.
  std::map<Edge, double> weights;

 private:
  std::vector<std::vector<Rank>> neighbours_;
  std::vector<TreeNode> tree_;
  std::size_t depth_ = 0;
};

/// The Metropolis-Hastings weight of an edge. Both ends get the same weight, so mixing preserves
/// the mean.
template <typename Real>
Real mixing_weight(std::size_t degree, std::size_t other_degree) {
  return Real{1} / static_cast<Real>(1 + std::max(degree, other_degree));
}

/// 1 minus the second largest eigenvalue magnitude of the mixing matrix, or 1 for a single peer.
/// For a time-varying graph, the matrix is the mean of each turn's matrix and its transpose.
double spectral_gap(const Graph& graph);

}  // namespace rumor
