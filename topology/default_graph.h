#pragma once

#include "topology/topology.h"

namespace rumor {

/// Sets the graph of a topology for which none was given. It is the one that `generate` makes, if
/// each of its edges can be a link.
///
/// Otherwise the peers with an address form such a graph among themselves, and each peer that only
/// dials keeps its degree, as far as there are peers with an address to link to. If there are none,
/// the graph stays as generated, and `Topology::check_reachable` refuses it.
void set_default_graph(Topology& topology, Graph (*generate)(std::size_t size));

}  // namespace rumor
