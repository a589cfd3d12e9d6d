#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "topology/address.h"

namespace rumor {

/// What a relay asks of its callers. It does not ask for what is empty here.
struct RelayAdmission {
  std::string token{};
  std::string authority{};  ///< The text of ca.crt.
};

/// Joins peers that only dial. Each keeps a control connection here. When one is called, it opens a
/// second connection, and the relay copies bytes between that and the caller's. It never dials, and
/// does not look at the bytes. It runs on a thread of its own.
class RelayServer {
 public:
  /// One more caller that has proved nothing takes the place of the oldest.
  static constexpr std::size_t kMaxUnproven = 256;
  static constexpr std::size_t kMaxAdmitted = 16'384;

  /// Listens as a peer does: for a host name other than localhost, on all addresses of this
  /// machine. Throws InvalidArgument if it cannot.
  RelayServer(const Address& address, RelayAdmission admission);
  ~RelayServer();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace rumor
