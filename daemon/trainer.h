#pragma once

#include <filesystem>
#include <string>

#include "daemon/job.h"

namespace rumor::daemon {

/// Runs one peer of a job, from its last checkpoint unless `fresh`, until the job ends or the run
/// is asked to stop. Leaves its log, checkpoints, the averaged model and the summary in `folder`,
/// and returns a line on how it ended. Throws Interrupted once `job.gossip.interrupted` says so.
std::string train(Job job, const std::filesystem::path& folder, bool fresh);

}  // namespace rumor::daemon
