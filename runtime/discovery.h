#pragma once

#include <rumor/options.h>

#include <string>

#include "topology/topology.h"

namespace rumor {

/// A peer's place in its run.
struct Placement {
  Topology topology;
  Rank rank = 0;
  std::string token;

  const std::string& name() const { return topology.names[rank]; }
};

/// Finds the run from the options, else from the environment. With neither, the peer is alone.
/// Throws InvalidArgument if the peer would listen beyond loopback with no protection.
Placement discover(const Options& options);

}  // namespace rumor
