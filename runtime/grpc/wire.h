#pragma once

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"
#include "runtime/grpc/framing.h"

// Converts between the protocol's messages and packets.
namespace rumor {

inline constexpr std::size_t kMaxRecordBytes = 65'536;

/// An empty address is "". `read_address` throws BadFrame.
std::string write_address(const Address& address);
Address read_address(const std::string& text);

Packet to_packet(const Message& message);

/// Throws BadFrame if the packet is not one of the protocol's messages.
Message to_message(Packet packet);

/// The largest message that peers of this run have reason to send.
PayloadLimits payload_limits(const EngineContext& context);

}  // namespace rumor
