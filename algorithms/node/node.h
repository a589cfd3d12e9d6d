#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "algorithms/membership/step_deadline.h"
#include "algorithms/node/request_runner.h"

namespace rumor {

/// One peer's state machine, which routes each input to the part that handles it. It does no I/O
/// and reads no clock. Requests, messages, link events and time go in; actions and tasks come out.
///
/// A new node is busy until it has its starting weights. After each input, carry out
/// `take_actions()`. Tasks come only while the node is busy.
class Node {
 public:
  /// `context` and `executor` must outlive the node. `self` needs no version and no links.
  Node(const EngineContext& context, const Member& self, Executor& executor);

  const Membership& membership() const { return services_.membership; }
  const MemberList& member_list() const { return services_.member_list(); }
  const SyncProtocol& protocol() const { return *protocol_; }
  std::uint64_t adoptions() const { return services_.sides.adoptions(); }
  const Samplers& samplers() const { return services_.samplers; }
  /// What a checkpoint keeps besides the tensors. The references have no values yet.
  RestoreRequest state_to_save() const {
    return {protocol_->clock(), protocol_->references(), samplers().positions()};
  }
  /// Whether the start or a request is under way.
  bool busy() const { return requests_.busy(); }
  /// The neighbours that the request waits for.
  std::vector<Rank> awaited() const;
  /// Says how far a large transfer has got, if the request waits for one.
  std::optional<std::string> describe_transfer() const;
  /// What has ended this peer: PeerFailure, Stopped, or the error that `fail` was given.
  const std::exception_ptr& failure() const { return services_.failure; }
  /// The round after which the run stops, if someone has asked it to.
  std::optional<std::uint64_t> last_round() const { return services_.last_round; }
  /// Whether this peer has just joined a run that is under way, and so must not restore a
  /// checkpoint. Even a checkpoint that is further on must not take over, since it may be from an
  /// earlier run.
  bool ignores_checkpoints() const { return requests_.has_just_joined(); }

  /// Needs a node that is not busy and has not left.
  void begin(Request request);
  Outcome take_outcome() { return std::exchange(services_.outcome, {}); }
  /// Samplers touch no tensors, so this may be called while the node is busy.
  void use_samplers(const std::function<void(Samplers&)>& use);
  /// Asks all peers to stop after the same round.
  void halt();
  /// Leaves at once. The other peers log `reason`.
  void fail(std::exception_ptr failure, const std::string& reason) {
    services_.leave(std::move(failure), reason);
  }

  void tick(double seconds);
  /// A link has opened. It replaces any earlier link to that peer.
  void on_open(Rank id, const Hello& hello);
  /// A link has failed to open.
  void on_unopened(Rank id, const LinkEnd& end);
  void on_close(Rank id, const LinkEnd& end);
  /// The message must have passed `validate`.
  void receive(Rank from, Message message);
  /// A neighbour has sent a message that failed `validate`.
  void reject(const Violation& violation);

  /// At most one task is out at a time. Run it, and pass what it returns to `finish`.
  Task take_task() { return requests_.take_task(); }
  void finish(const Completion& completion);

  Actions take_actions() { return std::exchange(services_.actions, {}); }

 private:
  void dispatch(Rank from, Message& message);
  void stop_after(std::uint64_t round);
  void close(Rank id, const std::optional<LinkEnd>& end);
  void hang_up(Rank id);
  void decline_for_memory(Rank id, const std::string& error);
  void advance();
  void update_membership();
  void update_links();
  void step_aside(double seconds);
  void on_activity();

  Services services_;
  std::unique_ptr<SyncProtocol> protocol_;
  RequestRunner requests_{services_, *protocol_};
  StepDeadline deadline_{services_.context.options.step_timeout};
};

}  // namespace rumor
