#pragma once

#include "cli/commands.h"
#include "topology/topology.h"

namespace rumor::cli {

/// The topology that the flags give. Throws InvalidArgument if they give none, or two.
Topology choose_topology(const TopologyArguments& arguments);

}  // namespace rumor::cli
