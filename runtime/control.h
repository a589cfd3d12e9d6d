#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/discovery.h"
#include "runtime/event_loop.h"

// Asks running peers for their status, or to stop, with the credentials of gossip.
namespace rumor {

struct Request {
  bool stop = false;
  bool topology = false;
};

struct Status {
  struct Peer {
    std::string name;
    Address address;
    bool present = false;
    bool finished = false;
  };

  std::string name;
  bool started = false;
  bool stopping = false;
  std::uint64_t progress = 0;
  std::uint64_t round = 0;
  std::vector<std::string> links{};
  std::vector<std::string> awaited{};  ///< Those that a call waits for.
  std::vector<Peer> peers{};           ///< Those of the topology by rank, then the newcomers.
  std::optional<Topology> topology{};
};

struct Answer {
  std::optional<Status> status{};
  std::string error{};   ///< If there is no status.
  bool refused = false;  ///< Asking again would not help.
};

/// Asks all of these at once. An empty name is for whoever listens there.
/// Throws Interrupted if `interrupted` says so.
std::vector<Answer> ask(const std::vector<Contact>& peers, const Request& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted = {});

}  // namespace rumor
