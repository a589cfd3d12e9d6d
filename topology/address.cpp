#include "topology/address.h"

#include <arpa/inet.h>
#include <rumor/error.h>

#include "core/util/text.h"

namespace rumor {
namespace {

bool is_ip(int family, const std::string& host) {
  in6_addr parsed{};
  return inet_pton(family, host.c_str(), &parsed) == 1;
}

bool is_host_name(const std::string& host) {
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  if (numeric) return is_ip(AF_INET, host);
  return host.size() <= 253 &&
         host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
}

}  // namespace

Address Address::parse(std::string_view text) {
  const auto refuse = [text](const std::string& problem) {
    throw InvalidArgument(cat(quote(text), ", ", problem));
  };
  const std::string lower = lowercase(trim(text));
  const std::size_t colon = lower.rfind(':');
  if (colon == std::string::npos || lower.ends_with(']')) {
    refuse(cat("with no port. Write ", quote(lower + ":7400"), "."));
  }
  std::string host = lower.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (bracketed ? !is_ip(AF_INET6, host) : !is_host_name(host)) {
    refuse(R"(which is not HOST:PORT, as in "node1:7400", "10.0.0.1:7400" or "[::1]:7400".)");
  }
  const auto port = parse_integer(lower.substr(colon + 1));
  if (!port || *port < 1 || *port > 65535) refuse("whose port is not a number from 1 to 65535.");
  return {host, static_cast<std::uint16_t>(*port)};
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? cat(host, ":", port) : cat("[", host, "]:", port);
}

bool Address::is_loopback() const {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_literal());
}

bool Address::is_literal() const { return is_ip(AF_INET, host) || is_ip(AF_INET6, host); }

Address as_seen_from(const Address& reporter, Address address) {
  if (address.is_loopback() && !reporter.empty() && !reporter.is_loopback())
    address.host = reporter.host;
  return address;
}

}  // namespace rumor
