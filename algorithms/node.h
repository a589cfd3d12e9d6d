#pragma once

#include <optional>
#include <variant>

#include "algorithms/collectives.h"
#include "algorithms/rounds.h"
#include "algorithms/startup.h"

namespace rumor {

/// What the user can ask of a peer.
struct StepCall {};
struct ResyncCall {};
struct CollectiveCall {
  Purpose purpose = Purpose::kMean;
  std::vector<double> values{};
};
struct ReplicaCall {
  Rank neighbour = 0;
};
using Call = std::variant<StepCall, ResyncCall, CollectiveCall, ReplicaCall>;

/// One peer's protocol. It does no I/O and touches no tensor: calls, messages and results go in,
/// and messages and tasks come out. A new node is busy with its start.
///
/// After each input, send `take_outbox()` and do `next_task()`. Any method throws Violation if a
/// neighbour has made the run impossible, and the node is then of no more use.
class Node {
 public:
  Node(Rank self, const Graph& graph, const Rules& rules);

  /// Whether the start or a call is under way.
  bool busy() const;
  std::uint64_t round() const { return rounds_.round(); }

  /// Needs `!busy()`.
  void begin(Call call);
  /// The result of the last call.
  Outcome take_outcome();
  /// Tells the neighbours that this peer has finished. Needs `!busy()`.
  void leave();

  void receive(Rank from, Message message);

  /// At most one task is out at a time. Messages may arrive meanwhile.
  std::optional<Task> next_task();
  void finish(TaskResult result);

  Outbox take_outbox();

 private:
  enum class Owner { kNobody, kStartup, kRounds, kCollectives, kRead };

  void advance();
  std::optional<Task> lend(Owner owner, std::optional<Task> task);

  std::vector<Rank> neighbours_;
  std::vector<Rank> departed_;
  Startup startup_;
  Rounds rounds_;
  Collectives collectives_;
  std::optional<Call> read_;  // A call that needs one task and no message.
  Payload read_result_;
  Owner owner_ = Owner::kNobody;  // Of the task that is out.
  Outbox outbox_;
};

}  // namespace rumor
