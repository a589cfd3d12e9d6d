#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/discovery/discovery.h"
#include "runtime/grpc/event_loop.h"

// Asks running peers for their status, or asks them to stop. It uses the same credentials as
// gossip.
namespace rumor {

struct AdminRequest {
  bool stop = false;
  bool topology = false;
  std::string asker{};  ///< The peer in whose place `rumor check` is running.
};

/// What a peer reports about itself. Times are in seconds, and times per step are as in
/// StepTimings. Disagreement is as in Stats.
struct Status {
  struct Link {
    std::string name;
    bool awaited = false;          ///< The peer is waiting for this neighbour now.
    std::uint64_t bytes_sent = 0;  ///< Payload bytes since the link opened.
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
  bool is_preflight = false;  ///< The answer comes from `rumor check`, and not from a real peer.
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
  std::vector<Peer> peers{};  ///< The topology's peers by rank, and then the newcomers.
  std::optional<Topology> topology{};
  /// The statuses of neighbours that only dial, which nobody can ask directly.
  std::vector<Status> proxied{};
};

struct Answer {
  std::optional<Status> status{};
  std::string error{};   ///< Why there is no status.
  bool refused = false;  ///< Asking again would not help.
};

/// Asks all these peers at once. An empty name stands for whoever listens at that address. Throws
/// Interrupted if `interrupted` returns true.
std::vector<Answer> ask(const std::vector<Contact>& peers, const AdminRequest& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted = {});

}  // namespace rumor
