#pragma once

#include <vector>

#include "runtime/grpc/framing.h"
#include "topology/topology.h"

namespace rumor {

/// What a peer reports about itself. proto/wire.proto describes the fields.
using Status = wire::Reply;

/// A reply has the peer's own status, followed by those that it proxies.
Packet write_statuses(const std::vector<Status>& statuses);
/// Returns at least one status. Throws BadFrame unless the packet is a well-formed reply.
std::vector<Status> read_statuses(const Packet& packet);

void set_topology(Status& status, const Topology& topology);
/// Needs a status from `read_statuses`. The topology has no peers unless the request asked for it.
Topology topology_in(const Status& status);

}  // namespace rumor
