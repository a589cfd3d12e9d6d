#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "runtime/admin/admin_client.h"

namespace rumor::cli {

/// What is known of one peer of a run.
struct PeerReport {
  Contact peer;
  Answer answer{};  ///< For a peer that only dials, a neighbour may have proxied the status.
  bool asked = false;
  bool present = false;  ///< Whether the other peers count it as present.
  bool finished = false;
  std::optional<std::uint64_t> steps{};  ///< Its own, when it last answered.

  std::string state() const;
  /// Why it was asked and did not answer, with its address.
  std::string failure() const;
};

/// Finds all peers of a run from any one of them.
class Survey {
 public:
  /// Throws InvalidArgument.
  explicit Survey(const RemoteArguments& arguments);

  /// Asks the known peers, and then those that they know of. Throws PeerFailure if none answers.
  const std::vector<PeerReport>& take(AdminRequest request);

  /// After `take` has failed: whether a peer or the relay has refused our credentials.
  bool was_refused() const;
  /// After `take` has failed: whether each peer that once answered is known to have ended. An
  /// outage or a restart of the relay leaves that open.
  bool has_run_ended() const;

 private:
  void ask_unasked(const AdminRequest& request);
  void learn_from(const PeerReport& source);

  std::vector<PeerReport> reports_;
  Credentials credentials_;
  bool knows_topology_ = false;
};

/// Says in plain words why a peer did not answer.
std::string explain(const Answer& answer);

/// Whether the user has pressed Ctrl-C, after `catch_stop_signals`.
bool is_interrupted();
/// Throws Interrupted.
void pause_for(Seconds pause);

}  // namespace rumor::cli
