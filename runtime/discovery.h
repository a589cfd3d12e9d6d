#pragma once

#include <rumor/options.h>

#include <memory>
#include <optional>
#include <string>

#include "runtime/ports.h"
#include "topology/topology.h"

namespace rumor {

/// A peer's place in its run.
struct Placement {
  Topology topology;
  Rank rank = 0;
  std::string token;
  std::optional<Address> listen{};
  /// Under a launcher, the peers first meet here to learn each other's addresses.
  std::optional<Address> rendezvous{};
  /// Holds the port that this peer has announced there.
  std::shared_ptr<PortReservation> port{};

  const std::string& name() const { return topology.names[rank]; }
};

/// Finds the run from the options, else from Rumor's variables, else from a launcher's. With none,
/// the peer is alone. It opens no connection.
/// Throws InvalidArgument if the peer would listen beyond loopback with no protection.
Placement discover(const Options& options);

}  // namespace rumor
