#include "runtime/discovery/ports.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <rumor/error.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/util/text.h"

namespace rumor {
namespace {

// If both sockets have SO_REUSEADDR, one that is bound but does not listen still lets the other
// listen there.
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

// On its own machine, a host name often resolves to loopback, which no other machine can reach.
Address address_to_bind(const Address& address) {
  if (address.is_literal()) return address;
  return {address.is_loopback() ? "127.0.0.1" : "0.0.0.0", address.port};
}

void check_can_listen(const Address& address) { bind_to(address); }

std::string local_host_toward(const Address& remote) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(remote.host.c_str(), cat(remote.port).c_str(), &hints, &found)) {
    throw Error(cat("cannot look up ", remote.text(), ": ", gai_strerror(error), "."));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // IPv4 first: a name's IPv6 address is often link-local, and of no use to a third machine.
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* it = found; it != nullptr; it = it->ai_next) {
      if (it->ai_family != family) continue;
      const Descriptor probe(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      sockaddr_storage name{};
      auto* generic = reinterpret_cast<sockaddr*>(&name);
      socklen_t size = sizeof name;
      std::array<char, NI_MAXHOST> host{};
      if (connect(probe.get(), it->ai_addr, it->ai_addrlen) == 0 &&
          getsockname(probe.get(), generic, &size) == 0 &&
          getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
        return host.data();
      }
    }
  }
  throw Error(cat("this machine has no route to ", remote.text(), "."));
}

PortReservation::PortReservation(const std::string& host) : socket_(bind_to({host, 0})) {
  // The port lies at the same offset in the addresses of IPv4 and IPv6.
  sockaddr_in6 name{};
  socklen_t size = sizeof name;
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&name), &size);
  address_ = {host, ntohs(name.sin6_port)};
}

}  // namespace rumor
