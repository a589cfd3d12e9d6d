#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rumor {

struct Address {
  std::string host;  ///< A name, or an IPv4 or IPv6 address without brackets.
  std::uint16_t port = 0;

  /// Reads `host:port` or `[ipv6]:port`. Throws InvalidArgument with a message that starts with the
  /// quoted text, so that the caller can put the place before it.
  static Address parse(std::string_view text);

  bool empty() const { return host.empty(); }
  std::string text() const;
  /// Whether the host is `localhost` or a literal loopback address.
  bool is_loopback() const;
  bool is_literal() const;

  auto operator<=>(const Address&) const = default;
};

/// An address that the peer at `reporter` has named, as it must be dialed from here. A loopback
/// address refers to the machine that reported it.
Address as_seen_from(const Address& reporter, Address address);

}  // namespace rumor
