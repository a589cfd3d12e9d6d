#include "topology/topology.h"

#include <rumor/error.h>

#include <algorithm>
#include <map>

#include "core/checksum.h"
#include "core/text.h"
#include "topology/generators.h"
#include "topology/yaml.h"

namespace rumor {
namespace {

constexpr std::size_t kDefaultDegree = 4;
constexpr std::size_t kMaxNameLength = 64;

using Ranks = std::map<std::string, Rank>;

const std::string& read_name(const Setting& setting) {
  const std::string& name = setting.text();
  try {
    check_name(name);
  } catch (const InvalidArgument& error) {
    setting.refuse(cat(setting.key, " ", error.what()));
  }
  return name;
}

Graph read_torus(const Setting& spec, Topology& topology) {
  spec.allow_keys({"kind", "rows", "cols"});
  const std::size_t size = topology.names.size();
  const Setting* given_rows = spec.find("rows");
  const Setting* given_cols = spec.find("cols");
  std::size_t rows = given_rows ? given_rows->integer(1, kMaxPeers) : squarest_factor(size);
  const std::size_t cols = given_cols ? given_cols->integer(1, kMaxPeers) : size / rows;
  if (given_cols && !given_rows) rows = size / cols;
  if (rows * cols != size) {
    spec.refuse(cat("a torus of ", rows, " rows and ", cols, " cols has ", rows * cols,
                    " peers, but there are ", size, "."));
  }
  if (rows == 1 && size > 1 && !given_rows && !given_cols) {
    topology.notices.push_back(cat(size, " is prime, so the torus is a ring."));
  }
  return torus_graph(rows, cols);
}

Graph read_random(const Setting& spec, Topology& topology) {
  spec.allow_keys({"kind", "degree", "seed"});
  const std::size_t size = topology.names.size();
  const Setting* given_degree = spec.find("degree");
  const Setting* given_seed = spec.find("seed");
  const std::size_t degree = given_degree ? given_degree->integer(1, kMaxPeers) : kDefaultDegree;
  const std::uint64_t seed = given_seed ? given_seed->integer(0, INT64_MAX) : 0;
  if (degree >= size) {
    topology.notices.push_back(
        cat("degree ", degree, " needs more than ", size, " peers, so the graph is complete."));
  }
  if (degree + 1 >= size) return complete_graph(size);
  if (degree == 1) spec.refuse(cat("degree 1 cannot connect ", size, " peers. Use 2 or more."));
  if (size * degree % 2 == 1) {
    topology.notices.push_back(
        cat(size, " peers cannot all have degree ", degree, ", so one has ", degree - 1, "."));
  }
  return random_graph(size, degree, seed);
}

Graph read_edges(const Setting& list, const Topology& topology, const Ranks& ranks) {
  const auto& names = topology.names;
  const auto read_end = [&](const Setting& end) {
    const auto found = ranks.find(end.text());
    if (found == ranks.end()) {
      end.refuse(cat("an edge names ", quote(end.scalar), ", which is not a peer. ",
                     suggest(end.scalar, {names.begin(), names.end()})));
    }
    return found->second;
  };
  std::vector<Edge> edges;
  for (const Setting& edge : list.list()) {
    if (edge.kind != Setting::Kind::kList || edge.children.size() != 2) {
      edge.refuse("an edge must be a pair of names, as in [a, b].");
    }
    const Rank first = read_end(edge.children[0]);
    const Rank second = read_end(edge.children[1]);
    if (first == second) edge.refuse(cat("an edge joins ", quote(names[first]), " to itself."));
    edges.emplace_back(first, second);
  }
  Graph graph(names.size(), edges);
  if (const auto apart = graph.unreachable(); !apart.empty()) {
    list.refuse(cat("the graph is disconnected: no path leads from ", quote(names[0]), " to ",
                    quote(names[apart[0]]),
                    apart.size() > 1 ? cat(" or to ", apart.size() - 1, " more") : "",
                    ". Add an edge between them."));
  }
  return graph;
}

Graph read_graph(const Setting& setting, Topology& topology, const Ranks& ranks) {
  const Setting spec = setting.with_kind();
  spec.allow_keys({"kind", "edges", "rows", "cols", "degree", "seed"});
  if (const Setting* edges = spec.find("edges")) {
    spec.allow_keys({"edges"});
    return read_edges(*edges, topology, ranks);
  }
  const std::string kind =
      spec.require("kind").keyword({"ring", "torus", "random", "exponential", "complete"});
  if (kind == "torus") return read_torus(spec, topology);
  if (kind == "random") return read_random(spec, topology);
  spec.allow_keys({"kind"});
  const std::size_t size = topology.names.size();
  if (kind == "ring") return ring_graph(size);
  return kind == "complete" ? complete_graph(size) : exponential_graph(size);
}

Address read_address(const Setting& setting, const std::string& name) {
  const std::string& text = setting.text();
  try {
    return Address::parse(text);
  } catch (const InvalidArgument& error) {
    setting.refuse(cat("peer ", quote(name), " has ", setting.key, " ", error.what()));
  }
}

Ranks read_peers(const Setting& setting, Topology& topology) {
  const auto& peers = setting.list();
  if (peers.empty() || peers.size() > kMaxPeers) {
    setting.refuse(cat("there are ", peers.size(), " peers. List 1 to ", kMaxPeers, "."));
  }
  Ranks ranks;
  std::map<Address, Rank> owners;
  for (const Setting& peer : peers) {
    peer.allow_keys({"name", "address", "listen", "dial_only"});
    const Rank rank = topology.names.size();
    const std::string& name = read_name(peer.require("name"));
    if (const auto [first, added] = ranks.emplace(name, rank); !added) {
      peer.refuse(cat("duplicate name ", quote(name), ", first used at ",
                      peers[first->second].place, ". Give each peer its own."));
    }
    const Setting* dial_only = peer.find("dial_only");
    const Setting* listen = peer.find("listen");
    if (dial_only != nullptr && dial_only->boolean()) {
      if (listen != nullptr || peer.find("address") != nullptr) {
        peer.refuse(
            cat("peer ", quote(name), " is dial_only, so it has no address and does not listen."));
      }
      topology.names.push_back(name);
      topology.addresses.emplace_back();
      continue;
    }
    const Address address = read_address(peer.require("address"), name);
    if (listen != nullptr) topology.listens[rank] = read_address(*listen, name);
    if (const auto [first, added] = owners.emplace(address, rank); !added) {
      peer.refuse(cat("peers ", quote(topology.names[first->second]), " and ", quote(name),
                      " both have address ", address.text(), ". Give each its own port."));
    }
    topology.names.push_back(name);
    topology.addresses.push_back(address);
  }
  return ranks;
}

}  // namespace

Rank Topology::rank_of(std::string_view name) const {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw InvalidArgument(cat("the topology has no peer ", quote(name), ". ",
                              suggest(name, {names.begin(), names.end()})));
  }
  return found - names.begin();
}

void Topology::check_reachable() const {
  for (const auto& [a, b] : graph.edges()) {
    if (is_dial_only(a) && is_dial_only(b)) {
      throw InvalidArgument(
          cat("an edge joins ", quote(names[a]), " and ", quote(names[b]),
              ", which are both dial_only, so neither can reach the other. Put a ",
              "peer with an address between them."));
    }
  }
}

// A double holds a newcomer's id exactly, and no rank reaches it.
Rank Topology::id_of(std::string_view name) const {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  return (checksum(std::as_bytes(std::span(name))) >> 13) | (Rank{1} << 51);
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength && name[0] != '.' && name[0] != '-' &&
         lowercase(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") ==
             std::string::npos;
}

void check_name(std::string_view name) {
  if (is_valid_name(name)) return;
  throw InvalidArgument(
      cat(quote(name), " must be 1 to ", kMaxNameLength,
          " of A-Z, a-z, 0-9, '_', '.' and '-', and not start with the last two."));
}

Topology read_topology(const std::filesystem::path& file) {
  const Setting root = read_yaml_file(file);
  root.allow_keys({"graph", "peers", "run", "insecure", "tls"});
  Topology topology;
  const Ranks ranks = read_peers(root.require("peers"), topology);
  const Setting* graph = root.find("graph");
  topology.graph = graph ? read_graph(*graph, topology, ranks) : ring_graph(ranks.size());
  if (const Setting* run = root.find("run")) topology.run = read_name(*run);
  if (const Setting* insecure = root.find("insecure")) topology.insecure = insecure->boolean();
  if (const Setting* tls = root.find("tls")) {
    topology.tls = std::filesystem::absolute(file.parent_path() / tls->text());
  }
  try {
    topology.check_reachable();
  } catch (const InvalidArgument& error) {
    (graph ? *graph : root.require("peers")).refuse(error.what());
  }
  return topology;
}

Topology make_topology(const std::string& graph, std::size_t size, const std::string& place) {
  if (size < 1 || size > kMaxPeers) {
    throw InvalidArgument(cat("there are ", size, " peers. A run has 1 to ", kMaxPeers, "."));
  }
  Topology topology;
  Ranks ranks;
  for (Rank rank = 0; rank < size; ++rank) {
    topology.names.push_back(cat("peer", rank));
    ranks[topology.names.back()] = ranks[cat(rank)] = rank;
  }
  Setting spec = parse_yaml_value(graph.empty() ? "ring" : graph, place);
  spec.key = "graph";
  topology.graph = read_graph(spec, topology, ranks);
  return topology;
}

std::string to_yaml(const Topology& topology) {
  // Names and addresses hold no character that needs an escape.
  const auto& names = topology.names;
  std::string text = topology.run.empty() ? "" : cat("run: ", quote(topology.run), "\n");
  if (topology.insecure) text += "insecure: true\n";
  if (!topology.tls.empty()) {
    text += cat("tls: ", to_yaml_value({Setting::Kind::kText, "", "", topology.tls}), "\n");
  }
  text += "peers:\n";
  for (Rank rank = 0; rank < names.size(); ++rank) {
    text += cat("  - {name: ", quote(names[rank]));
    text += topology.is_dial_only(rank) ? ", dial_only: true"
                                        : ", address: " + quote(topology.addresses[rank].text());
    if (const auto listen = topology.listens.find(rank); listen != topology.listens.end()) {
      text += ", listen: " + quote(listen->second.text());
    }
    text += "}\n";
  }
  const auto edges = topology.graph.edges();
  // A complete graph's edges, written out, soon pass the limit on a file's size.
  if (edges.size() == names.size() * (names.size() - 1) / 2) return text + "graph: complete\n";
  text += "graph:\n  edges:\n";
  for (const auto& [a, b] : edges) {
    text += cat("    - [", quote(names[a]), ", ", quote(names[b]), "]\n");
  }
  return text;
}

}  // namespace rumor
