#include "runtime/discovery/discovery.h"

#include <rumor/error.h>

#include "algorithms/node/binding_state.h"
#include "core/util/text.h"
#include "runtime/admin/metrics.h"
#include "runtime/discovery/launchers.h"
#include "runtime/security/token.h"
#include "topology/default_graph.h"
#include "topology/generators.h"

namespace rumor {
namespace {

std::string option_or_variable(const std::string& option, const char* variable) {
  return option.empty() ? environment_variable(variable) : option;
}

Address read_option(const char* option, const std::string& text) {
  try {
    return Address::parse(text);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(cat("option ", option, " is ", error.what()));
  }
}

// The launcher counts ranks, and several of those may be one peer.
std::optional<Launch> find_launch_of_peers(const Options& options) {
  std::optional<Launch> launch = find_launch(environment_variable);
  const std::size_t ranks = options.binding ? options.binding->ranks_per_peer : 1;
  if (!launch) return std::nullopt;
  if (launch->size % ranks != 0) {
    throw InvalidArgument(cat("the launcher has started ", launch->size,
                              " ranks, which do not divide into groups of ", ranks, "."));
  }
  launch->size /= ranks;
  launch->rank /= ranks;
  return launch;
}

ClusterSpec place_by_file(const std::string& file, const std::string& name,
                          const std::optional<Launch>& launch) {
  ClusterSpec cluster{read_topology(file), name};
  const Topology& topology = cluster.topology;
  if (name.empty()) {
    if (!launch || launch->size != topology.names.size()) {
      throw InvalidArgument(
          cat("which peer of ", file, " is this? Give a name, or set RUMOR_PEER."));
    }
    cluster.name = topology.names[launch->rank];
  }
  const Rank rank = topology.rank_of(cluster.name);
  cluster.address = topology.addresses[rank];
  if (topology.listens.contains(rank)) cluster.listen = topology.listens.at(rank);
  return cluster;
}

ClusterSpec place_by_launch(const Launch& launch) {
  ClusterSpec cluster{make_topology("", launch.size, ""), ""};
  cluster.topology.run = launch.run;
  cluster.name = cluster.topology.names[launch.rank];
  if (launch.size > 1) cluster.rendezvous = launch.rendezvous;
  return cluster;
}

ClusterSpec place_by_contact(const std::string& contact, const std::string& name,
                             const Options& options) {
  ClusterSpec cluster{{}, name.empty() ? "newcomer-" + random_secret().substr(0, 8) : name};
  if (!is_valid_name(cluster.name)) check_name(cluster.name);
  if (!options.graph.empty()) {
    throw InvalidArgument("a peer that joins takes the run's graph. Leave out the option graph.");
  }
  cluster.join = read_option("join", contact);
  if (!options.address.empty()) cluster.address = read_option("address", options.address);
  return cluster;
}

ClusterSpec place_alone() {
  ClusterSpec cluster{make_topology("", 1, ""), ""};
  cluster.name = cluster.topology.names[0];
  cluster.topology.notices.emplace_back(
      "found no topology and no launcher, so this peer runs alone. Start several with `rumor "
      "launch -n N`.");
  return cluster;
}

void choose_listen(const Options& options, ClusterSpec& cluster) {
  if (!options.address.empty() && !cluster.join) {
    throw InvalidArgument(
        "the option address is for a peer that joins. Others have theirs from the "
        "topology file or the launcher.");
  }
  if (!options.listen.empty()) {
    if (cluster.address.empty()) {
      throw InvalidArgument(
          cat("the option listen needs an address for the others to dial, and peer ",
              quote(cluster.name), " has none."));
    }
    cluster.listen = read_option("listen", options.listen);
  }
  if (!cluster.listen && !cluster.address.empty()) cluster.listen = cluster.address;
}

// Counts the peers of lower rank on this host. Each peer adds that to the metrics port, so that one
// job file serves peers that share a host. A dial-only peer counts as sharing it if the others are
// on loopback.
std::size_t count_earlier_on_host(const ClusterSpec& cluster, const std::optional<Launch>& launch) {
  const std::vector<Address>& all = cluster.topology.addresses;
  if (all.empty()) return launch ? launch->rank : 0;
  const Rank rank = cluster.id();
  if (all[rank].empty() && std::ranges::none_of(all, &Address::is_loopback)) return 0;
  const auto host_of = [](const Address& it) { return it.is_loopback() ? "" : it.host; };
  return std::ranges::count(std::span(all).first(rank), host_of(all[rank]), host_of);
}

bool can_listen(const Address& address) {
  try {
    check_can_listen(address);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

void choose_metrics(const Options& options, const std::optional<Launch>& launch,
                    ClusterSpec& cluster) {
  cluster.metrics = parse_metrics_address(option_or_variable(options.metrics, "RUMOR_METRICS"));
  if (!cluster.metrics) return;
  Address& address = *cluster.metrics;
  const std::size_t port = address.port + count_earlier_on_host(cluster, launch);
  if (port > UINT16_MAX) {
    throw InvalidArgument(cat("metrics: peer ", quote(cluster.name), " would need port ", port,
                              ". Pick a lower one."));
  }
  address.port = static_cast<std::uint16_t>(port);
  // For a newcomer or a dial-only peer, the topology does not say which peers share its host.
  if (!cluster.join && !cluster.topology.is_dial_only(cluster.id())) return;
  for (Address next = address; next.port != 0 && next.port < port + kMaxPeers; ++next.port) {
    if (!can_listen(next)) continue;
    address = next;
    return;
  }
}

void check_protected(const ClusterSpec& cluster, const std::string& file) {
  if (!cluster.credentials.token.empty() || cluster.credentials.tls || cluster.topology.insecure)
    return;
  if (cluster.rendezvous && !cluster.rendezvous->is_loopback()) {
    throw InvalidArgument(cat("the peers meet at ", cluster.rendezvous->text(),
                              ", beyond loopback, ",
                              "with no token. Export RUMOR_TOKEN with one secret to every rank."));
  }
  const std::optional<Address>& place = cluster.listen ? cluster.listen : cluster.topology.relay;
  if (place && !place->is_loopback()) {
    throw InvalidArgument(cat(file, file.empty() ? "" : ": ", "peer ", quote(cluster.name),
                              cluster.listen ? " listens on " : " listens at the relay ",
                              place->text(),
                              ", beyond loopback, with no token. Set RUMOR_TOKEN to one secret on "
                              "every peer, or use `rumor certs`",
                              file.empty() ? "." : ", or write \"insecure: true\" in this file."));
  }
}

}  // namespace

Credentials find_credentials(const Options& options, const Topology& topology,
                             const std::string& name) {
  Credentials credentials{std::string(trim(option_or_variable(options.token, "RUMOR_TOKEN")))};
  std::filesystem::path folder = option_or_variable(options.tls, "RUMOR_TLS");
  if (folder.empty()) folder = topology.tls;
  if (!folder.empty()) credentials.tls = read_tls_files(folder, name);
  credentials.relay = relay_route(topology);
  return credentials;
}

void apply_default_graph(Topology& topology, const Options& options) {
  if (!topology.graph_given && !options.preset.empty())
    set_default_graph(topology, hypercube_graph);
}

ClusterSpec discover(const Options& options) {
  if (!options.join.empty() && !options.topology.empty()) {
    throw InvalidArgument("give a topology file or an address to join, not both.");
  }
  const std::string contact =
      options.topology.empty() ? option_or_variable(options.join, "RUMOR_JOIN") : "";
  const std::string file =
      contact.empty() ? option_or_variable(options.topology, "RUMOR_TOPOLOGY") : "";
  const std::string name = option_or_variable(options.name, "RUMOR_PEER");
  if (file.empty() && contact.empty() && !name.empty()) {
    throw InvalidArgument(
        cat("peer ", quote(name), " has no topology file. Give one, or set RUMOR_TOPOLOGY."));
  }
  const auto launch =
      name.empty() && contact.empty() ? find_launch_of_peers(options) : std::nullopt;

  ClusterSpec cluster = !contact.empty() ? place_by_contact(contact, name, options)
                        : !file.empty()  ? place_by_file(file, name, launch)
                        : launch         ? place_by_launch(*launch)
                                         : place_alone();
  choose_listen(options, cluster);
  choose_metrics(options, launch, cluster);
  cluster.credentials = find_credentials(options, cluster.topology, cluster.name);
  check_protected(cluster, file);
  if (!options.graph.empty() && (launch || !file.empty())) {
    cluster.topology.replace_graph(options.graph, "option graph");
  }
  if (!cluster.join) apply_default_graph(cluster.topology, options);
  return cluster;
}

}  // namespace rumor
