#pragma once

#include <map>
#include <string>

#include "daemon/data/dataset.h"
#include "daemon/job.h"
#include "topology/topology.h"

namespace rumor::daemon {

using Facts = std::map<std::string, std::string>;

/// What the peers of a job must have in common, beyond the model and the options of gossip.
Facts shared_facts(const Job& job, const Dataset& data);

/// What must be the same for a job to go on from a checkpoint: `shared`, and all else that decides
/// the result, but for the number of steps if no schedule depends on it.
Facts resumable_facts(const Job& job, Facts shared, const Topology& topology, std::int64_t steps);

/// Whether a job that has not finished may go on with another value of that fact.
inline bool may_change(std::string_view fact) {
  return fact == "graph" || fact == "gossip.init" || fact == "gossip.staleness";
}

}  // namespace rumor::daemon
