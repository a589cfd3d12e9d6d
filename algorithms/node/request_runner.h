#pragma once

#include <deque>
#include <optional>

#include "algorithms/node/services.h"
#include "algorithms/sync_protocol.h"

namespace rumor {

/// Takes the user's request from its beginning to its outcome, and picks each task on the way.
/// The first request is the start of the peer.
class RequestRunner {
 public:
  /// Both arguments must outlive this.
  RequestRunner(Services& services, SyncProtocol& protocol)
      : services_(services), protocol_(protocol) {}

  bool busy() const { return request_ && !services_.membership.has_left(); }
  /// Whether a request waits for other peers.
  bool is_waiting() const { return busy() && !task_is_out_; }
  Sides::NodeState state() const;
  /// Whether this peer has joined a run that is under way, and has taken no step in it.
  bool has_just_joined() const {
    return just_joined_ && (protocol_.clock().round > 0 || services_.member_list().self().contact);
  }

  void begin(Request request);
  /// Picks the next task, or ends the request. Call it after every input to the node.
  void advance();
  Task take_task() { return busy() ? std::exchange(task_, {}) : Task(); }
  void finish(const Completion& completion);

 private:
  void begin_training();
  void begin_resync();
  void begin_collective(const CollectiveRequest& request);
  void advance_collective();
  void take_collective_result();
  Task next_task();
  Task fit_replicas();
  void report_left_out();
  void on_started(const Tensors& tensors, std::optional<Rank> donor);
  void on_adopted(const Tensors& tensors, Rank donor);
  void end_request_if_done();
  bool is_waiting_for_replica() const;
  bool has_reached_last_round() const;

  Services& services_;
  SyncProtocol& protocol_;
  std::optional<Request> request_ = PollRequest{};
  std::deque<Task> own_tasks_;  // The request's own tensor work that is still to be done.
  Task task_;
  bool task_is_out_ = false;
  bool just_joined_ = false;
  bool has_stepped_ = false;
  std::uint64_t unusable_means_ = 0;  // The calls of mean() with a number that was left out.
};

}  // namespace rumor
