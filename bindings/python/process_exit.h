#pragma once

#include <rumor/peer.h>

namespace rumor::python {

/// Closes the peer if the process exits with status 0, and aborts it otherwise. Python does not
/// tell its own exit handlers that status. The peer must never be destroyed.
void leave_at_exit(Peer& peer);

}  // namespace rumor::python
