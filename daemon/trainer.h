#pragma once

#include <filesystem>

#include "daemon/job.h"
#include "daemon/results.h"

namespace rumor::daemon {

/// Runs one peer of a job to its end, and leaves its log, the averaged model and the summary in
/// `folder`. Throws Interrupted once `job.gossip.interrupted` says so.
Summary train(const Job& job, const std::filesystem::path& folder);

}  // namespace rumor::daemon
