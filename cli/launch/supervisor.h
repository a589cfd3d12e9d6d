#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/launch/children.h"
#include "cli/launch/run_folder.h"
#include "runtime/admin/admin_client.h"

namespace rumor::cli {

/// Runs the local peers of a launch until they end.
///
/// A failure before the run has started stops all peers, since the run could never start. After
/// that, the others go on, and with `restart` the failed peer is started again. Once a peer has
/// succeeded, the launch does not wait for peers that are frozen or hung.
class Supervisor {
 public:
  struct Plan {
    std::vector<std::string> command;
    std::vector<std::string> first_command;  ///< For a peer's first start.
    bool restart = false;
    /// Whether the peers are rumord. The launcher then shows their output, and they stop when asked
    /// to.
    bool daemons = false;
    std::function<void(const std::string&)> say;
    /// Called often. Returns true if it knows that the run has started.
    std::function<bool()> tick = [] { return false; };
  };
  struct Failure {
    std::string message;
    int status = 0;
  };

  /// `run` must outlive this.
  Supervisor(const RunFolder& run, Plan plan);

  /// Returns the first failure that a restart did not repair. Throws Interrupted at a signal.
  std::optional<Failure> run();
  bool has_any_succeeded() const { return succeeded_; }
  /// Prints each of the daemons' errors that has not been printed yet. Returns whether there were
  /// any.
  bool say_other_errors();

 private:
  using Clock = std::chrono::steady_clock;

  struct Peer {
    Clock::time_point started{};
    std::optional<Clock::time_point> restart_at{};
    int quick_failures = 0;
    bool restarted = false;
    bool dismissed = false;
    // These describe its last failure.
    std::string ending{};
    int status = 0;
    std::string error{};  // The error message that rumord printed.
  };

  void start(Rank rank);
  void watch();
  void read_output();
  void on_failure(Rank rank);
  bool was_outlived(Rank rank) const;
  void poll();
  void restart_those_due();
  void dismiss_if_too_late();
  void dismiss_if_stuck();
  void wait(std::chrono::milliseconds time);
  void stop_at_signal();
  std::vector<Answer> ask_running(const AdminRequest& request, std::size_t most = kMaxPeers);
  bool has_started(std::size_t peers_to_ask = kMaxPeers);
  std::string list_failures() const;

  const RunFolder& run_;
  const std::vector<std::string>& names_;
  Plan plan_;
  Children children_;
  std::vector<Peer> peers_;
  std::vector<Rank> failed_;  // In the order in which they failed.
  std::set<std::string> said_;
  bool started_ = false;
  bool succeeded_ = false;
  bool ending_ = false;
  Clock::time_point next_poll_;
  Clock::time_point last_alive_;  // When the run last had a peer that was not stuck.
};

}  // namespace rumor::cli
