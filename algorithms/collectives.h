#pragma once

#include <optional>
#include <vector>

#include "algorithms/tasks.h"

namespace rumor {

/// What a finished call returns.
struct Outcome {
  std::vector<double> values;
  Payload payload;
};

/// `mean()` and `average()` over the spanning tree.
///
/// Peers may enter a collective after different numbers of rounds, and keep gossiping while they
/// wait. Small Ready messages therefore go up the tree first. Once all peers wait at one round,
/// none will start another, and only then do the tensors travel.
class Collectives {
 public:
  Collectives(Rank self, const TreeNode& tree);

  /// How many have been completed, which is also the number of the next.
  std::uint64_t number() const { return number_; }
  /// Whether this peer is in a collective.
  bool active() const { return stage_ != Stage::kIdle; }
  /// Whether it waits for the others to enter, and so must keep up with their rounds.
  bool gathering() const { return stage_ == Stage::kGather; }
  /// Whether the collective cannot end without more from this neighbour.
  bool needs(Rank neighbour) const;

  void begin(Purpose purpose, std::vector<double> values);
  /// Reports that this peer waits at `round`, once its subtree does.
  void report(std::uint64_t round, Outbox& outbox);

  std::optional<Task> next_task();
  /// Returns whether the tensors have now been replaced by the mean.
  bool finish(TaskResult result, Outbox& outbox);
  Outcome take_outcome() { return std::move(outcome_); }

  void receive(Rank from, Ready ready);
  void receive(Rank from, const Decision& decision, Outbox& outbox);
  void receive(Rank from, PartialMean partial);
  void receive(Rank from, FinalMean mean, Outbox& outbox);

 private:
  enum class Stage { kIdle, kGather, kContribute, kAwaitMean, kConclude };

  struct Child {
    Rank rank = 0;
    std::optional<Ready> ready{};
    std::optional<PartialMean> partial{};
  };

  Child& child(Rank rank);
  void decide(const Decision& decision, Outbox& outbox);
  void spread(Payload mean, Outbox& outbox);
  void complete();

  Rank self_;
  std::optional<Rank> parent_;
  std::vector<Child> children_;
  std::uint64_t number_ = 0;
  Stage stage_ = Stage::kIdle;
  Purpose wanted_ = Purpose::kMean;
  Purpose decided_ = Purpose::kMean;
  std::vector<double> values_;
  std::optional<std::uint64_t> reported_round_;
  std::size_t subtree_peers_ = 0;
  Outcome outcome_;
};

}  // namespace rumor
