#pragma once

#include "runtime/control.h"
#include "runtime/engine.h"
#include "runtime/framing.h"
#include "runtime/vitals.h"

// What a peer says of itself.
namespace rumor {

/// Without its peers, its topology and its framing's bytes.
Status status_of(const Engine& engine, const Vitals& vitals);
std::vector<Status::Peer> list_members(const Roster& roster);

Packet write_status(const Status& status);
/// Throws BadFrame if the packet is no reply.
Status read_status(const Packet& packet);

}  // namespace rumor
