#include "runtime/ports.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <rumor/error.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "core/text.h"

namespace rumor {
namespace {

// With SO_REUSEADDR on both, a socket that is bound but does not listen lets another listen there.
Descriptor bind_to(const Address& address) {
  const auto refuse = [&](const std::string& cause) {
    throw InvalidArgument(cat("cannot listen on ", address.text(), ": ", cause, "."));
  };
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), cat(address.port).c_str(), &hints, &found)) {
    refuse(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  Descriptor bound(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (bound.get() < 0 || setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(bound.get(), found->ai_addr, found->ai_addrlen) != 0) {
    if (errno == EADDRINUSE) {
      refuse(cat("port ", address.port, " is already in use. Stop what holds it, or pick another"));
    }
    refuse(errno == EADDRNOTAVAIL ? "this machine has no such address" : std::strerror(errno));
  }
  return bound;
}

}  // namespace

void check_can_listen(const Address& address) { bind_to(address); }

PortReservation::PortReservation(const std::string& host) : socket_(bind_to({host, 0})) {
  // The port lies at the same offset in the addresses of IPv4 and IPv6.
  sockaddr_in6 name{};
  socklen_t size = sizeof name;
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&name), &size);
  address_ = {host, ntohs(name.sin6_port)};
}

}  // namespace rumor
