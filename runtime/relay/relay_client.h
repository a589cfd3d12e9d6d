#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/grpc/stream.h"
#include "runtime/relay/relay_route.h"

namespace rumor {

/// Ends the cause of a failed dial, if the relay knows that the peer has ended.
inline constexpr std::string_view kHasLeftRelay = "has left the relay";

/// Carries gRPC's connections through a relay, on a thread of its own.
///
/// gRPC cannot do TLS on a socket that it did not open. So it connects to a loopback port, or is
/// reached on one, and this copies the bytes between there and the relay.
class RelayClient {
 public:
  /// The failure timeout scales all waits.
  RelayClient(RelayRoute route, std::string token, StreamSettings settings);
  ~RelayClient();

  /// From now on, passes the calls for the peer `name` to the listener at `local`. It returns at
  /// once. Whenever the relay cannot be reached or refuses, it logs why and keeps trying.
  void listen(const std::string& name, const Address& local);

  /// As `rumor::dial`, to the peer of that name. The stream must close before this is destroyed.
  std::shared_ptr<Stream> dial(EventLoop& loop, const std::string& name, StreamPurpose purpose);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace rumor
