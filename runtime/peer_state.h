#pragma once

#include <span>
#include <vector>

#include "algorithms/rounds.h"
#include "algorithms/worker.h"

namespace rumor {

/// What `Peer::state_dict` holds.
struct PeerState {
  Clock clock;
  SavedTensors tensors;
};

std::vector<std::byte> pack_state(const Layout& layout, const PeerState& state);

/// Throws InvalidArgument unless this is a whole state of these tensors. It allocates only what
/// `layout` calls for.
PeerState unpack_state(const Layout& layout, std::span<const std::byte> bytes);

}  // namespace rumor
