#include "topology/generators.h"

#include <bit>
#include <numeric>

#include "core/util/invariant.h"
#include "core/util/random.h"

namespace rumor {
namespace {

// Links each peer to the one that is `step` ranks further on.
void add_chords(std::size_t size, std::size_t step, std::vector<Edge>& edges) {
  for (Rank rank = 0; rank < size; ++rank) edges.emplace_back(rank, (rank + step) % size);
}

// Swaps the ends of random pairs of edges, which keeps every degree. The first `fixed` edges stay.
void rewire(std::size_t size, std::size_t fixed, std::vector<Edge>& edges, Random& random) {
  std::vector<bool> linked(size * size);
  const auto mark = [&](const Edge& edge, bool value) {
    linked[edge.first * size + edge.second] = linked[edge.second * size + edge.first] = value;
  };
  for (const Edge& edge : edges) mark(edge, true);
  const std::size_t loose = edges.size() - fixed;
  for (std::size_t attempt = 0; attempt < 20 * loose; ++attempt) {
    Edge& one = edges[fixed + random.below(loose)];
    Edge& two = edges[fixed + random.below(loose)];
    if (random.below(2) == 1) std::swap(two.first, two.second);
    const auto [a, b] = one;
    const auto [c, d] = two;
    if (a == d || c == b || linked[a * size + d] || linked[c * size + b]) continue;
    mark(one, false);
    mark(two, false);
    std::swap(one.second, two.second);
    mark(one, true);
    mark(two, true);
  }
}

}  // namespace

Graph ring_graph(std::size_t size) { return torus_graph(1, size); }

Graph torus_graph(std::size_t rows, std::size_t cols) {
  std::vector<Edge> edges;
  edges.reserve(2 * rows * cols);
  for (Rank rank = 0; rank < rows * cols; ++rank) {
    edges.emplace_back(rank, rank - rank % cols + (rank + 1) % cols);
  }
  add_chords(rows * cols, cols, edges);
  return {rows * cols, edges};
}

Graph exponential_graph(std::size_t size) {
  std::vector<Edge> edges;
  for (std::size_t step = 1; step < size; step *= 2) add_chords(size, step, edges);
  return {size, edges};
}

// The Knödel graph links the j-th even rank to the (j + 2^k - 1)-th odd rank. An odd size lacks the
// last rank of the next size, which would cut a graph of degree 2 into a path.
Graph hypercube_graph(std::size_t size) {
  const bool is_whole = std::has_single_bit(size);
  if (!is_whole && size < 7) return ring_graph(size);
  const std::size_t even = size + size % 2;
  std::vector<Edge> edges;
  for (std::size_t bit = 1; 2 * bit <= even; bit *= 2) {
    for (Rank rank = 0; rank < size; rank += is_whole ? 1 : 2) {
      const Rank other = is_whole ? rank ^ bit : (rank + 2 * bit - 1) % even;
      if (other < size) edges.emplace_back(rank, other);
    }
  }
  return {size, edges};
}

Graph complete_graph(std::size_t size) {
  std::vector<Edge> edges;
  for (std::size_t step = 1; step <= size / 2; ++step) add_chords(size, step, edges);
  return {size, edges};
}

Graph rotating_graph(std::size_t size, Rotation rotation) {
  Graph graph(size, {});
  graph.rotation = rotation;
  std::vector<Edge> edges;
  for (std::size_t turn = 0; turn < graph.period(); ++turn) {
    for (Rank rank = 0; rank < size; ++rank) {
      if (const auto other = graph.target(rank, turn)) edges.emplace_back(rank, *other);
    }
  }
  graph = {size, edges};
  graph.rotation = rotation;
  return graph;
}

Graph random_graph(std::size_t size, std::size_t degree, std::uint64_t seed) {
  RUMOR_ASSERT(degree >= 2 && degree < size);
  std::vector<Edge> edges;
  for (std::size_t step = 1; step <= degree / 2; ++step) add_chords(size, step, edges);
  if (degree % 2 == 1) {
    for (Rank rank = 0; rank < size / 2; ++rank) edges.emplace_back(rank, rank + size / 2);
  }
  // The first edges form a cycle through all peers. Leaving that cycle in place keeps the graph
  // connected, and shuffling the ranks makes it a random cycle.
  Random random(seed);
  rewire(size, size, edges, random);
  std::vector<Rank> renamed(size);
  std::iota(renamed.begin(), renamed.end(), 0);
  random.shuffle(renamed);
  for (Edge& edge : edges) edge = {renamed[edge.first], renamed[edge.second]};
  return {size, edges};
}

std::size_t squarest_factor(std::size_t size) {
  std::size_t best = 1;
  for (std::size_t rows = 2; rows * rows <= size; ++rows) {
    if (size % rows == 0) best = rows;
  }
  return best;
}

}  // namespace rumor
