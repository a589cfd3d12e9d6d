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

/// What the peers of a job may differ in, with a warning.
Facts soft_facts(const Job& job);

/// The fact "optimizer.schedule" of a job with that many steps.
std::string describe_schedule(const Job& job, std::int64_t steps);

/// What must stay the same for a job to resume from a checkpoint. That is `shared`, and everything
/// else that decides the result. The number of steps counts only if the learning rate depends on
/// it.
Facts resumable_facts(const Job& job, Facts shared, const Topology& topology, std::int64_t steps);

/// Whether a job that has not finished may go on with another value of that fact.
inline bool may_change(std::string_view fact) {
  return fact == "graph" || fact == "gossip.init" || fact == "gossip.staleness";
}

}  // namespace rumor::daemon
