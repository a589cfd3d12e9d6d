#pragma once

#include <filesystem>
#include <string>

#include "daemon/job.h"

namespace rumor::daemon {

/// Runs one peer of a job until the job ends, or the run is asked to stop. It resumes from its last
/// checkpoint unless `fresh` is set. It leaves its log, checkpoints, the averaged model and the
/// summary in `folder`, and returns one line that says how it ended. Throws Interrupted once
/// `job.gossip.interrupted` returns true.
std::string train(Job job, const std::filesystem::path& folder, bool fresh);

}  // namespace rumor::daemon
