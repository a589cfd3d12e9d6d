#pragma once

#include "algorithms/validated_options.h"
#include "runtime/discovery/discovery.h"

namespace rumor {

/// If `cluster.rendezvous` is set, meets the other peers there and fills in their addresses.
/// Otherwise it returns `cluster` unchanged.
///
/// Each peer takes a free port and tells rank 0, which answers with all addresses. The peers use
/// ordinary links for this, so the credentials, timeouts and errors are those of any start.
ClusterSpec meet_at_rendezvous(ClusterSpec cluster, const ValidatedOptions& options);

}  // namespace rumor
