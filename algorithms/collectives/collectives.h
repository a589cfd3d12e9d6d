#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "algorithms/collectives/mean_pieces.h"
#include "algorithms/collectives/result_delivery.h"
#include "algorithms/collectives/tree_mean.h"
#include "algorithms/node/task.h"

namespace rumor {

/// Runs `mean()`, `average()` and `reduce_gradients()` over a spanning tree of the present peers.
///
/// Peers may enter a collective after different numbers of rounds, and keep gossiping while they
/// wait. So small Ready messages go up the tree first. Once all peers wait at the same round, none
/// will start another, and only then do the tensors travel. A change of the member list restarts
/// the collective.
class Collectives {
 public:
  /// Combines gradients for `Purpose::kReduce`. It runs inside a task.
  using Reduce = std::function<Payload(const Subtree&)>;

  /// The references must outlive this.
  Collectives(const EngineContext& context, const View& view, ResultDelivery& results,
              Executor& executor, Outbox& outbox)
      : context_(context),
        view_(view),
        results_(results),
        outbox_(outbox),
        tree_mean_(context, executor) {}

  void set_reducer(Reduce reduce) { reduce_ = std::move(reduce); }

  /// Whether this peer is in a collective that has no result yet.
  bool active() const { return stage_ != Stage::kIdle; }
  /// Whether it waits for the others to enter, and so must keep up with their rounds.
  bool gathering() const { return stage_ == Stage::kGather; }
  /// Whether the user waits in it, as opposed to a reduction inside a step.
  bool is_users() const { return active() && wanted_ != Purpose::kReduce; }
  /// Whether the user waits in `mean()` or `gather()`.
  bool is_of_numbers() const { return active() && !moves_tensors(wanted_); }
  /// Whether the tensors of `average()` or `averaged()` are travelling.
  bool is_averaging() const {
    return active() && !gathering() && decision_.purpose >= Purpose::kPreview;
  }
  /// How much of the final mean has arrived, from 0 to 1. Needs `is_averaging`.
  double share_received() const {
    return static_cast<double>(final_pieces_) / static_cast<double>(pieces());
  }
  /// Whether a child waits in this collective with weights of another lineage.
  bool sees_other_lineage(std::uint64_t own) const;
  /// The children that have yet to do their part, or else the parent.
  std::vector<Rank> awaited() const;

  void begin(Purpose purpose, std::vector<double> values, CallerState caller_state);
  /// Starts a new attempt if the view, or the count of completed collectives, has changed.
  void follow_view();
  /// Tells the parent that this peer waits at `round`, once its whole subtree does.
  void report(std::uint64_t round, std::uint64_t lineage);
  /// This peer has taken another side's weights, so no result of an earlier attempt is for it.
  void on_adoption(const CallerState& caller_state);
  /// This peer's side is merging with an equal one.
  void on_merge() { merges_ = true; }
  void on_close(Rank neighbour) { children_.erase(neighbour); }

  Task next_task();
  /// The result that has ended this peer's collective, if there is one.
  std::optional<Result> take_result() { return std::exchange(result_, std::nullopt); }
  /// The peers that did not get that result, because they were absent.
  const std::vector<Rank>& left_out() const { return left_out_; }

  // These drop a message that belongs to another attempt, and throw Violation for one out of turn.
  void receive(Rank from, Ready ready) { children_[from].ready = std::move(ready); }
  void receive(Rank from, Decision decision);
  void receive(Rank from, PartialMean partial);
  void receive(Result result) { take(std::move(result), ResultDelivery::Children::kNeedIt); }

 private:
  enum class Stage { kIdle, kGather, kContribute, kCombine, kAwaitMean };

  struct Child {
    std::optional<Ready> ready{};
    std::deque<PartialMean> pieces{};  // Those that have yet to be combined.
    std::size_t received = 0;
  };

  // An attempt to which this call has reported.
  struct Joined {
    Attempt attempt;
    std::vector<Rank> absent;
  };

  void decide_at_root(Ready total);
  bool takes_part() const;
  void decide(Decision decision);
  std::size_t pieces() const { return count_pieces(context_, decision_.payload_kind()); }
  void forget_pieces();
  void pass_on(Payload mean, std::size_t peers);
  void take_final(const PartialMean& piece);
  void take(Result result, ResultDelivery::Children children);

  const EngineContext& context_;
  const View& view_;
  ResultDelivery& results_;
  Outbox& outbox_;
  TreeMean tree_mean_;
  Reduce reduce_;
  std::map<Rank, Child> children_;
  bool merges_ = false;  // The next mean of the tensors must include peers that are behind.

  // The state of this peer's call.
  Stage stage_ = Stage::kIdle;
  Purpose wanted_ = Purpose::kMean;
  std::vector<double> values_;
  CallerState caller_state_;
  std::deque<Joined> joined_;
  std::optional<Attempt> encoded_in_;  // The attempt for which the gradients were last encoded.
  std::optional<Result> result_;
  std::vector<Rank> left_out_;

  // The state of the current attempt.
  Attempt attempt_;
  std::optional<std::uint64_t> reported_round_;
  Decision decision_;
  std::size_t combined_pieces_ = 0;
  std::size_t final_pieces_ = 0;
  Payload final_mean_;  // As far as it has arrived.
};

}  // namespace rumor
