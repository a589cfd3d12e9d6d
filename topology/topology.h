#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "topology/address.h"
#include "topology/graph.h"

namespace rumor {

struct Contact {
  std::string name;
  Address address;
};

/// Who takes part in a run, and who talks to whom. Each list has one entry per rank.
struct Topology {
  Graph graph{1, {}};
  std::vector<std::string> names;
  /// An address is empty for a peer that only dials. A simulation has no addresses.
  std::vector<Address> addresses;
  /// Where peers listen, for those that do not listen on their address.
  std::map<Rank, Address> listens;
  /// Where `rumor relay` listens. Peers that only dial reach each other through it.
  std::optional<Address> relay;
  /// Whether the user chose the graph. If not, it is a default, which a preset may replace.
  bool graph_given = false;
  std::string run;  ///< Peers of different runs refuse each other.
  std::filesystem::path tls;
  bool insecure = false;
  /// For a peer that joins: the peer that gave it this topology, which may be a newcomer itself.
  std::optional<Contact> contact;
  /// Messages about where the graph differs from the one that the user asked for.
  std::vector<std::string> notices;

  /// Throws InvalidArgument if there is no such peer.
  Rank rank_of(std::string_view name) const;
  bool is_dial_only(Rank rank) const { return rank < addresses.size() && addresses[rank].empty(); }
  /// Whether it has an address, or there is a relay.
  bool can_be_called(Rank rank) const { return relay || !is_dial_only(rank); }
  bool can_link(Rank a, Rank b) const { return can_be_called(a) || can_be_called(b); }
  /// Throws InvalidArgument if an edge joins two peers that cannot have a link.
  void check_reachable() const;

  /// Replaces the graph. `text` and `place` are as for `make_topology`.
  void replace_graph(const std::string& text, const std::string& place);

  /// The id by which the protocol knows a peer. It is the rank, or for a newcomer a large number
  /// derived from its name.
  Rank id_of(std::string_view name) const;
};

/// Names are restricted because they become file names and appear in logs.
[[nodiscard]] bool is_valid_name(std::string_view name);
/// Throws InvalidArgument with a message that starts with the quoted name.
void check_name(std::string_view name);

/// Reads a topology file. Throws InvalidArgument, with file and line, at its first mistake.
Topology read_topology(const std::filesystem::path& file);

/// Makes peers named peer0, peer1 and so on, without addresses. `graph` is written as in a topology
/// file, but its edges may give ranks in place of names. Empty means that none is given, and makes
/// a ring. `place` starts each error message.
Topology make_topology(const std::string& graph, std::size_t size, const std::string& place);

/// Returns the text of a topology file that reads back as the same topology.
std::string to_yaml(const Topology& topology);

}  // namespace rumor
