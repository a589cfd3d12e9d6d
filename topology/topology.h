#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "topology/address.h"
#include "topology/graph.h"

namespace rumor {

struct Contact {
  std::string name;
  Address address;
};

/// Who takes part in a run, and who talks to whom. Each list has an entry a rank.
struct Topology {
  Graph graph{1, {}};
  std::vector<std::string> names;
  std::vector<Address> addresses;   ///< Empty for a peer that only dials. None in a simulation.
  std::map<Rank, Address> listens;  ///< Of the peers that do not listen on their address.
  std::string run;                  ///< Peers of different runs refuse each other.
  std::filesystem::path tls;
  bool insecure = false;
  /// The peer that told this topology to one that joins. It may be a newcomer itself.
  std::optional<Contact> contact;
  /// Where the graph is not quite the one that was asked for.
  std::vector<std::string> notices;

  /// Throws InvalidArgument if there is no such peer.
  Rank rank_of(std::string_view name) const;
  bool is_dial_only(Rank rank) const { return rank < addresses.size() && addresses[rank].empty(); }
  /// Throws InvalidArgument if an edge joins two peers that only dial.
  void check_reachable() const;

  /// Takes a graph as `make_topology` does.
  void replace_graph(const std::string& text, const std::string& place);

  /// What the protocol knows a peer by: its rank, or for a newcomer a large number from its name.
  Rank id_of(std::string_view name) const;
};

/// Names become file names and words in logs.
[[nodiscard]] bool is_valid_name(std::string_view name);
/// Throws InvalidArgument with a message that starts with the quoted name.
void check_name(std::string_view name);

/// Reads a topology file. Throws InvalidArgument, with file and line, at its first mistake.
Topology read_topology(const std::filesystem::path& file);

/// Peers named peer0, peer1, ... with no addresses yet. `graph` is written as in a topology file;
/// its edges may give ranks for names, and empty means a ring. `place` starts each error message.
Topology make_topology(const std::string& graph, std::size_t size, const std::string& place);

/// A file that reads back as the same topology.
std::string to_yaml(const Topology& topology);

}  // namespace rumor
