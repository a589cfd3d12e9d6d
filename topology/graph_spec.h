#pragma once

#include <filesystem>

#include "topology/setting.h"
#include "topology/topology.h"

// The value of `graph`.
namespace rumor {

struct GraphContext {
  std::filesystem::path folder{};  ///< Where a relative `file` is.
  bool takes_ranks = false;        ///< Whether `edges` may give ranks for names.
};

/// Sets the graph of a topology that has its names, and adds notices. Throws InvalidArgument.
void read_graph(const Setting& setting, const GraphContext& context, Topology& topology);

/// The number of nodes in a graph's file, or 0 if it is given otherwise.
std::size_t count_nodes(const Setting& setting);

/// The key `graph` of a topology file.
std::string write_graph(const Topology& topology);

}  // namespace rumor
