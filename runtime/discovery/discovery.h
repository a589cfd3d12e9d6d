#pragma once

#include <rumor/options.h>

#include <memory>
#include <optional>
#include <string>

#include "runtime/discovery/ports.h"
#include "runtime/security/certificates.h"
#include "topology/topology.h"

namespace rumor {

/// What it takes to talk to a run's peers.
struct Credentials {
  std::string token{};
  std::optional<TlsFiles> tls{};
};

/// From the options, else from Rumor's variables, else from the topology. With no `name`, any
/// peer's certificate will do.
Credentials find_credentials(const Options& options, const Topology& topology,
                             const std::string& name);

/// A peer's place in its run.
struct ClusterSpec {
  Topology topology;
  std::string name;
  Credentials credentials{};
  Address address{};  ///< Where the others reach it. Empty if it only dials.
  std::optional<Address> listen{};
  /// A peer of the run, which will tell this one the topology.
  std::optional<Address> join{};
  /// Under a launcher, the peers first meet here to learn each other's addresses.
  std::optional<Address> rendezvous{};
  /// Holds the port that this peer has announced there.
  std::shared_ptr<PortReservation> port{};

  std::optional<Address> metrics{};

  Rank id() const { return topology.id_of(name); }
};

/// Finds the run from the options, else from Rumor's variables, else from a launcher's. With none,
/// the peer is alone. It opens no connection.
/// Throws InvalidArgument if the peer would listen beyond loopback with no protection.
ClusterSpec discover(const Options& options);

}  // namespace rumor
