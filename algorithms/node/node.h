#pragma once

#include <exception>
#include <optional>

#include "algorithms/allreduce/allreduce.h"
#include "algorithms/collectives/collectives.h"
#include "algorithms/membership/membership.h"
#include "algorithms/node/bootstrap.h"
#include "algorithms/node/requests.h"

namespace rumor {

/// One peer's protocol. It does no I/O, reads no clock and touches no tensor: calls, messages,
/// links, time and results go in, and orders and tasks come out. A new node is busy with its start.
///
/// After each input, carry out `take_orders()`. Tasks come only while the node is busy.
class Node {
 public:
  /// `topology` must outlive the node. `self` needs no version and no links.
  Node(const Topology& topology, const Member& self, const ValidatedOptions& options);

  const Membership& membership() const { return membership_; }
  const MemberList& member_list() const { return membership_.member_list(); }
  const GossipRounds& rounds() const { return rounds_; }
  std::uint64_t alignments() const { return reduction_.alignments(); }
  /// Whether the start or a call is under way.
  bool busy() const { return call_.has_value(); }
  /// The neighbours that a call waits for.
  std::vector<Rank> awaited() const;
  /// What has ended this peer: PeerFailure, Stopped, or what was given to `fail`.
  const std::exception_ptr& failure() const { return failure_; }
  /// The round after which the run stops, if someone has asked it to.
  std::optional<std::uint64_t> last_round() const { return last_round_; }
  /// Whether this peer has just joined a run that is under way, and must not restore a checkpoint.
  bool keeps_weights() const;

  /// Needs `!busy()`, and a peer that has not left.
  void begin(Request call);
  Outcome take_outcome() { return std::exchange(outcome_, {}); }
  /// Asks all peers to stop after one and the same round.
  void halt();
  /// Leaves at once. `reason` is a sentence for the others.
  void fail(std::exception_ptr failure, const std::string& reason);

  void tick(double seconds);
  /// It replaces the link to that peer, if there is one.
  void on_open(Rank id, const Hello& hello);
  void on_unopened(Rank id, const LinkEnd& end);
  void on_close(Rank id, const LinkEnd& end);
  /// The message must have passed `validate`.
  void receive(Rank from, Message message);
  /// That neighbour has sent a message that did not.
  void reject(const Violation& violation);

  /// At most one task is out at a time. Other inputs may come meanwhile.
  std::optional<Task> take_task() { return std::exchange(task_, std::nullopt); }
  void finish(TaskResult result);

  Actions take_actions() { return std::exchange(actions_, {}); }

 private:
  enum class Owner { kNobody, kStartup, kRounds, kCollectives, kReduction, kCall };

  void begin_step(const StepRequest& call);
  void begin_collective(CollectiveRequest& call);
  void dispatch(Rank from, Message& message);
  void on_halt(std::uint64_t round);
  void close(Rank id, const std::optional<LinkEnd>& end);
  void hang_up(Rank id);
  void finish_call_task(TaskResult& result);

  void advance();
  void follow_members();
  void follow_collective();
  void plan();
  void plan_call();
  bool lend(Owner owner, std::optional<Task> task);
  bool has_reached_halt() const;
  void depart(std::exception_ptr failure, const std::optional<std::string>& reason);
  void post();

  Membership membership_;
  Bootstrap bootstrap_;
  GossipRounds rounds_;
  View view_;
  ResultDelivery results_;
  Collectives collectives_;
  Reduction reduction_;

  std::optional<Request> call_ = PollRequest{};
  bool call_has_task_ = false;     // One of its own, which is still to be done.
  std::optional<Result> average_;  // To be adopted.
  Outcome outcome_;
  bool just_joined_ = false;
  std::optional<std::uint64_t> last_round_;
  std::exception_ptr failure_;

  Owner owner_ = Owner::kNobody;  // Of the task that is out.
  std::optional<Task> task_;
  Outbox outbox_;
  Actions actions_;
  const std::size_t staleness_;
  const bool reduces_;
};

}  // namespace rumor
