#pragma once

#include "algorithms/validated_options.h"
#include "runtime/discovery/discovery.h"

namespace rumor {

/// If `cluster.join` is set, asks the peer there for the topology and fills it in. It waits until
/// that peer is up and has weights. Otherwise it returns `cluster` unchanged.
ClusterSpec fetch_topology(ClusterSpec cluster, const ValidatedOptions& options);

}  // namespace rumor
