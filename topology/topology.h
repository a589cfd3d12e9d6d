#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "topology/address.h"
#include "topology/graph.h"

namespace rumor {

/// Who takes part in a run, and who talks to whom. Each list has an entry a rank.
struct Topology {
  Graph graph{1, {}};
  std::vector<std::string> names;
  std::vector<Address> addresses;
  std::string run;  ///< Peers of different runs refuse each other.
  bool insecure = false;
  /// Where the graph is not quite the one that was asked for.
  std::vector<std::string> notices;

  /// Throws InvalidArgument if there is no such peer.
  Rank rank_of(std::string_view name) const;
};

/// Reads a topology file. Throws InvalidArgument, with file and line, at its first mistake.
Topology read_topology(const std::filesystem::path& file);

/// Peers named peer0, peer1, ... with no addresses yet. `graph` is written as in a topology file;
/// its edges may give ranks for names, and empty means a ring. `place` starts each error message.
Topology make_topology(const std::string& graph, std::size_t size, const std::string& place);

/// A file that reads back as the same topology.
std::string to_yaml(const Topology& topology);

}  // namespace rumor
