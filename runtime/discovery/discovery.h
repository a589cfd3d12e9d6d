#pragma once

#include <rumor/options.h>

#include <memory>
#include <optional>
#include <string>

#include "runtime/discovery/ports.h"
#include "runtime/relay/relay_route.h"
#include "runtime/security/certificates.h"
#include "topology/topology.h"

namespace rumor {

/// What a caller needs in order to talk to a run's peers.
struct Credentials {
  std::string token{};
  std::optional<TlsFiles> tls{};
  std::optional<RelayRoute> relay{};  ///< The way to the peers that only dial, if there is one.
};

/// Takes the credentials from the options, or else from Rumor's environment variables, or else from
/// the topology. Without `name`, any peer's certificate will do.
Credentials find_credentials(const Options& options, const Topology& topology,
                             const std::string& name);

/// Unless the topology was given a graph, gives it the one that suits these options. Under a preset
/// that is a hypercube, or the nearest graph that the peers that only dial allow.
void apply_default_graph(Topology& topology, const Options& options);

/// Everything that a peer needs to find its run, and its own place in it.
struct ClusterSpec {
  Topology topology;
  std::string name;
  Credentials credentials{};
  Address address{};  ///< Where the others reach it. Empty if it only dials.
  std::optional<Address> listen{};
  /// For a newcomer: the address of a peer in the run, which will tell it the topology.
  std::optional<Address> join{};
  /// Under a launcher, the peers first meet here to learn each other's addresses.
  std::optional<Address> rendezvous{};
  /// Keeps the port that this peer announced at the rendezvous free.
  std::shared_ptr<PortReservation> port{};

  std::optional<Address> metrics{};

  Rank id() const { return topology.id_of(name); }
};

/// Finds the run from the options, or else from Rumor's environment variables, or else from a
/// launcher's. With none of them, the peer runs alone. This opens no connection. Throws
/// InvalidArgument if the peer would listen beyond loopback without a token or TLS.
ClusterSpec discover(const Options& options);

}  // namespace rumor
