#pragma once

#include "daemon/checkpoints.h"

namespace rumor::daemon {

/// If an unfinished checkpoint is of another number of peers, makes it fit this number. It then has
/// no data position, because the shares differ. A job that counts epochs has another number of
/// steps, so the checkpoint moves to the same fraction of them.
void fit_to_peer_count(Checkpoint& checkpoint, const Job& job, std::size_t samples,
                       std::size_t peers);

}  // namespace rumor::daemon
