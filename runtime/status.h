#pragma once

#include "algorithms/node.h"
#include "runtime/control.h"
#include "runtime/framing.h"

// A peer's reply to a guest.
namespace rumor {

Packet write_status(const Node& node, bool with_topology);

/// Throws BadFrame if the packet is no reply.
Status read_status(const Packet& packet);

}  // namespace rumor
