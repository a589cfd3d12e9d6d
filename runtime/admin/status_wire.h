#pragma once

#include "runtime/admin/admin_client.h"
#include "runtime/grpc/framing.h"

// A Status, as a packet on a link.
namespace rumor {

Packet write_status(const Status& status);
/// Throws BadFrame unless the packet is a well-formed status.
Status read_status(const Packet& packet);

}  // namespace rumor
