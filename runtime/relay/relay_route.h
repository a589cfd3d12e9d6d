#pragma once

#include <optional>
#include <string>

#include "topology/topology.h"

namespace rumor {

/// Where to ask for the peers of one run that only dial.
struct RelayRoute {
  Address address;
  /// Keeps the peers of this run apart from those of other runs on the same relay.
  std::string group;
};

/// Returns nothing if the topology has no relay.
std::optional<RelayRoute> relay_route(const Topology& topology);

}  // namespace rumor
