#include "runtime/discovery/discovery.h"

#include <rumor/error.h>

#include "core/util/text.h"
#include "runtime/discovery/launchers.h"
#include "runtime/admin/metrics.h"
#include "runtime/security/token.h"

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

Placement place_by_file(const std::string& file, const std::string& name,
                        const std::optional<Launch>& launch) {
  Placement placement{read_topology(file), name};
  const Topology& topology = placement.topology;
  if (name.empty()) {
    if (!launch || launch->size != topology.names.size()) {
      throw InvalidArgument(
          cat("which peer of ", file, " is this? Give a name, or set RUMOR_PEER."));
    }
    placement.name = topology.names[launch->rank];
  }
  const Rank rank = topology.rank_of(placement.name);
  placement.address = topology.addresses[rank];
  if (topology.listens.contains(rank)) placement.listen = topology.listens.at(rank);
  return placement;
}

Placement place_by_launch(const Launch& launch) {
  Placement placement{make_topology("", launch.size, ""), ""};
  placement.topology.run = launch.run;
  placement.name = placement.topology.names[launch.rank];
  if (launch.size > 1) placement.rendezvous = launch.rendezvous;
  return placement;
}

Placement place_by_contact(const std::string& contact, const std::string& name,
                           const Options& options) {
  Placement placement{{}, name.empty() ? "newcomer-" + random_secret().substr(0, 8) : name};
  if (!is_valid_name(placement.name)) check_name(placement.name);
  if (!options.graph.empty()) {
    throw InvalidArgument("a peer that joins takes the run's graph. Leave out the option graph.");
  }
  placement.join = read_option("join", contact);
  if (!options.address.empty()) placement.address = read_option("address", options.address);
  return placement;
}

Placement place_alone() {
  Placement placement{make_topology("", 1, ""), ""};
  placement.name = placement.topology.names[0];
  placement.topology.notices.emplace_back(
      "found no topology and no launcher, so this peer runs alone. Start several with `rumor "
      "launch -n N`.");
  return placement;
}

void choose_listen(const Options& options, Placement& placement) {
  if (!options.address.empty() && !placement.join) {
    throw InvalidArgument(
        "the option address is for a peer that joins. Others have theirs from the "
        "topology file or the launcher.");
  }
  if (!options.listen.empty()) {
    if (placement.address.empty()) {
      throw InvalidArgument(
          cat("the option listen needs an address for the others to dial, and peer ",
              quote(placement.name), " has none."));
    }
    placement.listen = read_option("listen", options.listen);
  }
  if (!placement.listen && !placement.address.empty()) placement.listen = placement.address;
}

// So one job file serves peers that share a host. One that only dials is known to, if the others
// are on loopback.
std::size_t count_earlier_on_host(const Placement& placement, const std::optional<Launch>& launch) {
  const std::vector<Address>& all = placement.topology.addresses;
  if (all.empty()) return launch ? launch->rank : 0;
  const Rank rank = placement.id();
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
                    Placement& placement) {
  placement.metrics = parse_metrics_address(option_or_variable(options.metrics, "RUMOR_METRICS"));
  if (!placement.metrics) return;
  Address& address = *placement.metrics;
  const std::size_t port = address.port + count_earlier_on_host(placement, launch);
  if (port > UINT16_MAX) {
    throw InvalidArgument(cat("metrics: peer ", quote(placement.name), " would need port ", port,
                              ". Pick a lower one."));
  }
  address.port = static_cast<std::uint16_t>(port);
  // The topology does not say with whom these share a host.
  if (!placement.join && !placement.topology.is_dial_only(placement.id())) return;
  for (Address next = address; next.port != 0 && next.port < port + kMaxPeers; ++next.port) {
    if (!can_listen(next)) continue;
    address = next;
    return;
  }
}

void check_protected(const Placement& placement, const std::string& file) {
  if (!placement.credentials.token.empty() || placement.credentials.tls ||
      placement.topology.insecure)
    return;
  if (placement.rendezvous && !placement.rendezvous->is_loopback()) {
    throw InvalidArgument(cat("the peers meet at ", placement.rendezvous->text(),
                              ", beyond loopback, ",
                              "with no token. Export RUMOR_TOKEN with one secret to every rank."));
  }
  if (placement.listen && !placement.listen->is_loopback()) {
    throw InvalidArgument(cat(file, file.empty() ? "" : ": ", "peer ", quote(placement.name),
                              " listens on ", placement.listen->text(),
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
  return credentials;
}

Placement discover(const Options& options) {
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
      name.empty() && contact.empty() ? find_launch(environment_variable) : std::nullopt;

  Placement placement = !contact.empty() ? place_by_contact(contact, name, options)
                        : !file.empty()  ? place_by_file(file, name, launch)
                        : launch         ? place_by_launch(*launch)
                                         : place_alone();
  choose_listen(options, placement);
  choose_metrics(options, launch, placement);
  placement.credentials = find_credentials(options, placement.topology, placement.name);
  check_protected(placement, file);
  if (!options.graph.empty() && (launch || !file.empty())) {
    placement.topology.replace_graph(options.graph, "option graph");
  }
  return placement;
}

}  // namespace rumor
