#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/admin/status.h"
#include "runtime/discovery/discovery.h"

// Asks running peers for their status, or asks them to stop. It uses the same credentials as
// gossip.
namespace rumor {

struct AdminRequest {
  bool stop = false;
  bool topology = false;
  std::string asker{};  ///< The peer in whose place `rumor check` is running.
};

struct Answer {
  std::optional<Status> status{};
  /// The statuses of its neighbours that only dial, which nobody can ask without a relay.
  std::vector<Status> proxied{};
  std::string error{};   ///< Why there is no status.
  bool refused = false;  ///< Asking again would not help.
  bool silent = false;   ///< Something listens there, but does not answer.
};

/// Asks all these peers at once. An empty name stands for whoever listens at that address, and an
/// empty address for the relay. Throws Interrupted if `interrupted` returns true.
std::vector<Answer> ask(const std::vector<Contact>& peers, const AdminRequest& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted = {});

}  // namespace rumor
