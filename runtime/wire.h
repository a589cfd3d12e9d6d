#pragma once

#include "algorithms/messages.h"
#include "core/schedule.h"
#include "runtime/framing.h"

// Between the protocol's messages and their form on the wire.
namespace rumor {

Packet to_packet(const Message& message);

/// Throws BadFrame if the packet is not one of the protocol's messages.
Message to_message(Packet packet);

/// The largest message that peers with this schedule have reason to send.
PayloadLimits payload_limits(const Schedule& schedule);

}  // namespace rumor
