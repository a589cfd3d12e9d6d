#pragma once

#include <optional>
#include <string>

#include "runtime/grpc/handshake.h"
#include "runtime/relay/relay_route.h"

namespace rumor {

/// The time between heartbeats, as a fraction of the failure timeout.
inline constexpr double kHeartbeatShare = 0.1;
/// After silence for this fraction of the failure timeout, a link tries another stream.
inline constexpr double kStallShare = 0.3;

/// What all of a peer's links have in common.
struct LinkSettings {
  Identity identity;
  std::optional<TlsFiles> tls;
  PayloadLimits limits;
  Seconds failure_timeout;
  bool local = false;    ///< All peers are on this machine, so no link will suddenly slow down.
  bool resumes = false;  ///< A link outlasts its stream, and goes on over a new one.
  std::optional<RelayRoute> relay{};  ///< The way to the peers that have no address.
  /// The name under which an end that listens nowhere takes calls through the relay, if any.
  std::string name_at_relay{};

  StreamSettings for_streams() const { return {tls, failure_timeout}; }
};

}  // namespace rumor
