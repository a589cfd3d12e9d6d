#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/discovery/discovery.h"
#include "runtime/grpc/event_loop.h"

// Asks running peers for their status, or to stop, with the credentials of gossip.
namespace rumor {

struct AdminRequest {
  bool stop = false;
  bool topology = false;
  std::string asker{};  ///< The peer that `rumor check` stands in for.
};

/// Times are in seconds, and those "a step" are as in StepTimings. Disagreement is as in Stats.
struct Status {
  struct Link {
    std::string name;
    bool awaited = false;          ///< A call waits for it now.
    std::uint64_t bytes_sent = 0;  ///< Payloads, since it opened.
    std::uint64_t bytes_received = 0;
    double seconds_waiting = 0;
    double wait_per_step = 0;
    std::optional<double> round_trip{};
    std::optional<double> disagreement{};
  };

  struct Peer {
    std::string name;
    Address address;
    bool present = false;
    bool finished = false;
  };

  std::string name;
  bool started = false;
  bool stopping = false;
  bool is_preflight = false;  ///< It is only a PreflightResponder.
  std::uint64_t progress = 0;
  std::uint64_t round = 0;
  std::optional<double> loss{};
  double work_per_step = 0;
  double wait_per_step = 0;
  double seconds_waiting = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t rollbacks = 0;
  std::optional<double> disagreement{};
  std::vector<Link> links{};
  std::vector<Peer> peers{};  ///< Those of the topology by rank, then the newcomers.
  std::optional<Topology> topology{};
  std::vector<Status> proxied{};  ///< Of the neighbours that only dial, which nobody can ask.
};

struct Answer {
  std::optional<Status> status{};
  std::string error{};   ///< If there is no status.
  bool refused = false;  ///< Asking again would not help.
};

/// Asks all of these at once. An empty name is for whoever listens there.
/// Throws Interrupted if `interrupted` says so.
std::vector<Answer> ask(const std::vector<Contact>& peers, const AdminRequest& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted = {});

}  // namespace rumor
