#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "algorithms/collectives/result_delivery.h"
#include "algorithms/node/tasks.h"

namespace rumor {

/// `mean()`, `average()` and `reduce_gradients()` over the spanning tree of the present peers.
///
/// Peers may enter a collective after different numbers of rounds, and keep gossiping while they
/// wait. Small Ready messages therefore go up the tree first. Once all peers wait at one round,
/// none will start another, and only then do the tensors travel. A change of view starts it anew.
class Collectives {
 public:
  /// `view` and `results` must outlive this.
  Collectives(const View& view, ResultDelivery& results) : view_(view), results_(results) {}

  /// Whether this peer is in a collective that has no result yet.
  bool active() const { return stage_ != Stage::kIdle; }
  /// Whether it waits for the others to enter, and so must keep up with their rounds.
  bool gathering() const { return stage_ == Stage::kGather; }

  /// The children that have yet to do their part, or else the parent.
  std::vector<Rank> awaited() const;

  void begin(Purpose purpose, std::vector<double> values, CallerState caller_state);
  /// Starts anew, if the view or the count of results has changed.
  void follow();
  /// Reports that this peer waits at `round`, once its subtree does.
  void report(std::uint64_t round, Outbox& outbox);
  void on_close(Rank neighbour) { children_.erase(neighbour); }

  std::optional<Task> next_task();
  void finish(TaskResult result, Outbox& outbox);
  /// The result that has ended the call, if one has.
  std::optional<Result> take_result() { return std::exchange(result_, std::nullopt); }

  // A message of another attempt has been overtaken, and is dropped.
  void receive(Rank from, Ready ready) { children_[from].ready = std::move(ready); }
  void receive(Rank from, Decision decision, Outbox& outbox);
  void receive(Rank from, PartialMean partial);
  void receive(Result result, Outbox& outbox);

 private:
  enum class Stage { kIdle, kGather, kContribute, kCombine, kAwaitMean };

  struct Child {
    std::optional<Ready> ready{};
    std::optional<PartialMean> partial{};
  };

  bool is_reducing() const { return decision_.purpose == Purpose::kReduce; }
  bool takes_part() const;
  void decide(Decision decision, Outbox& outbox);

  const View& view_;
  ResultDelivery& results_;
  std::map<Rank, Child> children_;
  Stage stage_ = Stage::kIdle;
  Purpose wanted_ = Purpose::kMean;
  std::vector<double> values_;
  CallerState caller_state_;
  std::deque<Attempt> joined_;        // The attempts that this call has reported to.
  std::optional<Attempt> shared_in_;  // The one that the worker last encoded gradients for.
  std::optional<Result> result_;

  // Of the current attempt.
  Attempt attempt_;
  std::optional<std::uint64_t> reported_round_;
  Decision decision_;
  std::size_t subtree_peers_ = 0;
};

}  // namespace rumor
