#pragma once

#include "runtime/admin/admin_client.h"
#include "runtime/grpc/framing.h"
#include "runtime/peer/engine.h"
#include "runtime/peer/step_timings.h"

// What a peer says of itself.
namespace rumor {

/// Without its peers, its topology and its framing's bytes.
Status status_of(const Engine& engine, const StepTimings& timings);
std::vector<Status::Peer> list_members(const MemberList& member_list);

Packet write_status(const Status& status);
/// Throws BadFrame if the packet is no reply.
Status read_status(const Packet& packet);

}  // namespace rumor
