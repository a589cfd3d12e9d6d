#pragma once

#include <span>
#include <vector>

#include "algorithms/gossip/gossip_rounds.h"
#include "algorithms/node/executor.h"

namespace rumor {

/// What `Peer::state_dict` holds.
struct PeerState {
  Clock clock;
  SavedTensors tensors;
};

std::vector<std::byte> pack_state(const Schedule& schedule, const PeerState& state);

/// Throws InvalidArgument unless this is a whole state of these tensors. It allocates only what
/// `schedule` calls for. The memory of another algorithm or codec is left out.
PeerState unpack_state(const Schedule& schedule, std::span<const std::byte> bytes);

}  // namespace rumor
