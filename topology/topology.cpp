#include "topology/topology.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/buffer/checksum.h"
#include "core/util/text.h"
#include "topology/default_graph.h"
#include "topology/generators.h"
#include "topology/graph_spec.h"
#include "topology/yaml.h"

namespace rumor {
namespace {

constexpr std::size_t kMaxNameLength = 64;

const std::string& read_name(const Setting& setting) {
  const std::string& name = setting.text();
  try {
    check_name(name);
  } catch (const InvalidArgument& error) {
    setting.refuse(cat(setting.key, " ", error.what()));
  }
  return name;
}

Address read_address(const Setting& setting, const std::string& name) {
  const std::string& text = setting.text();
  try {
    return Address::parse(text);
  } catch (const InvalidArgument& error) {
    setting.refuse(cat("peer ", quote(name), " has ", setting.key, " ", error.what()));
  }
}

Address read_relay(const Setting& setting, const Topology& topology) {
  const std::string& text = setting.text();
  Address relay;
  try {
    relay = Address::parse(text);
  } catch (const InvalidArgument& error) {
    setting.refuse(cat("relay is ", error.what()));
  }
  if (const auto owner = std::ranges::find(topology.addresses, relay);
      owner != topology.addresses.end()) {
    setting.refuse(cat("the relay and peer ",
                       quote(topology.names[owner - topology.addresses.begin()]),
                       " both have address ", relay.text(), ". Give each its own port."));
  }
  return relay;
}

void read_peers(const Setting& setting, Topology& topology) {
  const auto& peers = setting.list();
  if (peers.empty() || peers.size() > kMaxPeers) {
    setting.refuse(cat("there are ", peers.size(), " peers. List 1 to ", kMaxPeers, "."));
  }
  std::map<std::string, Rank> ranks;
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
  if (std::ranges::none_of(addresses, &Address::empty)) return;
  for (const auto& [a, b] : graph.edges()) {
    if (can_link(a, b)) continue;
    throw InvalidArgument(
        cat("an edge joins ", quote(names[a]), " and ", quote(names[b]),
            ", which are both dial_only, so neither can reach the other. Put a peer with an ",
            R"(address between them, or run `rumor relay` and add relay: "HOST:PORT".)"));
  }
}

// A newcomer's id is above every rank, and small enough for a double to hold exactly.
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
  root.allow_keys({"graph", "peers", "run", "insecure", "tls", "relay"});
  Topology topology;
  read_peers(root.require("peers"), topology);
  if (const Setting* relay = root.find("relay")) topology.relay = read_relay(*relay, topology);
  const Setting* graph = root.find("graph");
  if (graph != nullptr) {
    read_graph(*graph, {file.parent_path()}, topology);
  } else {
    set_default_graph(topology, ring_graph);
  }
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
  topology.names.reserve(size);
  for (Rank rank = 0; rank < size; ++rank) topology.names.push_back(cat("peer", rank));
  topology.replace_graph(graph, place);
  return topology;
}

void Topology::replace_graph(const std::string& text, const std::string& place) {
  notices.clear();
  if (text.empty()) {
    set_default_graph(*this, ring_graph);
  } else {
    Setting spec = parse_yaml_value(text, place);
    spec.key = "graph";
    read_graph(spec, {.takes_ranks = true}, *this);
  }
  check_reachable();
}

std::string to_yaml(const Topology& topology) {
  // Names and addresses hold no character that needs an escape.
  const auto& names = topology.names;
  std::string text = topology.run.empty() ? "" : cat("run: ", quote(topology.run), "\n");
  if (topology.insecure) text += "insecure: true\n";
  if (topology.relay) text += cat("relay: ", quote(topology.relay->text()), "\n");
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
  return topology.graph_given ? text + write_graph(topology) : text;
}

}  // namespace rumor
