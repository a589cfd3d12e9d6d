#pragma once

#include "algorithms/validated_options.h"
#include "runtime/discovery/discovery.h"

namespace rumor {

/// Fills in the topology of a placement that joins a run, and returns any other as it is. Waits
/// until the peer at that address is up and has weights.
ClusterSpec introduce(ClusterSpec cluster, const ValidatedOptions& options);

}  // namespace rumor
