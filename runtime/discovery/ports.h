#pragma once

#include <string>

#include "runtime/util/descriptor.h"
#include "topology/address.h"

namespace rumor {

/// The literal address to listen on, in order to be reached at `address`. For a host name other
/// than localhost it is 0.0.0.0, which Rumor's listeners take to include IPv6.
Address address_to_bind(const Address& address);

/// Throws InvalidArgument, with the system's reason, if this process cannot listen on a literal
/// address. gRPC would give that reason only in its log.
void check_can_listen(const Address& address);

/// Returns this machine's address on the route to `remote`. It sends nothing.
std::string local_host_toward(const Address& remote);

/// Holds a free port, so that the system gives it to nobody else. A peer can still listen on it.
class PortReservation {
 public:
  /// `host` is a literal address of this machine.
  explicit PortReservation(const std::string& host = "127.0.0.1");

  const Address& address() const { return address_; }

 private:
  Descriptor socket_;
  Address address_;
};

}  // namespace rumor
