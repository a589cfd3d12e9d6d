#pragma once

#include "algorithms/validated_options.h"
#include "runtime/discovery/discovery.h"

namespace rumor {

/// Fills in the addresses of a placement that has a rendezvous, and returns any other as it is.
///
/// Each peer takes a free port and tells rank 0, which answers with everyone's. They talk over
/// links in the shape of a star, so the credentials, timeouts and errors are those of any start.
ClusterSpec meet(ClusterSpec cluster, const ValidatedOptions& options);

}  // namespace rumor
