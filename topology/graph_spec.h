#pragma once

#include <filesystem>

#include "topology/setting.h"
#include "topology/topology.h"

// Reads and writes the value of the key `graph`.
namespace rumor {

struct GraphContext {
  std::filesystem::path folder{};  ///< The folder that a relative `file` starts from.
  bool takes_ranks = false;        ///< Whether `edges` may give ranks in place of names.
};

/// Sets the graph of a topology that has its names, and adds notices. Throws InvalidArgument.
void read_graph(const Setting& setting, const GraphContext& context, Topology& topology);

/// The number of nodes in a graph's file, or 0 if the graph does not come from a file.
std::size_t count_nodes(const Setting& setting);

/// Returns the lines for the key `graph` of a topology file.
std::string write_graph(const Topology& topology);

}  // namespace rumor
