#pragma once

#include <cstdint>

#include "topology/graph.h"

// The built-in graphs. Each is connected, for any number of peers from 1.
namespace rumor {

Graph ring_graph(std::size_t size);
Graph torus_graph(std::size_t rows, std::size_t cols);
/// Links i with i + 2^k and i - 2^k.
Graph exponential_graph(std::size_t size);
/// Links the ranks that differ in one bit. For a size that is no power of two, it is the Knödel
/// graph, which has the same degree and mixes about as fast.
Graph hypercube_graph(std::size_t size);
Graph complete_graph(std::size_t size);
/// A time-varying graph. It has the edges of all its turns.
Graph rotating_graph(std::size_t size, Rotation rotation);

/// Every peer has `degree` neighbours. If size * degree is odd, one peer has one fewer. Needs 2 <=
/// degree < size. A seed gives the same graph on every machine.
Graph random_graph(std::size_t size, std::size_t degree, std::uint64_t seed);

/// Returns the number of rows that makes a torus of this size closest to a square.
std::size_t squarest_factor(std::size_t size);

}  // namespace rumor
