#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "algorithms/node/messages.h"

namespace rumor {

/// The result of an average, which a publication can name instead of carrying it.
struct KnownAverage {
  std::uint64_t id = 0;
  Bytes flat;
};

/// The publications of one neighbour, on their way into its replica.
class ReceiveQueue {
 public:
  /// Returns false if it is out of turn, or if `limit` are waiting.
  [[nodiscard]] bool push(Publication publication, std::size_t limit);

  /// The replica starts as the neighbour's round 0, with no snapshot.
  void assume_start();
  /// The replica is wrong. Diffs are dropped until the next snapshot.
  void invalidate() { applied_.reset(); }

  /// Removes the publications up to `round`, and returns those that the replica must take in.
  std::vector<Publication> take(std::uint64_t round, const std::optional<KnownAverage>& average);

  /// The last publication that has come, without its payload.
  const std::optional<Publication>& heard() const { return heard_; }
  /// The one that the replica equals after the last `take`. None if it equals none.
  const std::optional<Publication>& applied() const { return applied_; }
  const std::deque<Publication>& pending() const { return pending_; }
  /// Whether the neighbour has said that it took this average.
  bool has_marked(std::uint64_t average) const { return marked_ == average; }

 private:
  std::deque<Publication> pending_;
  std::optional<Publication> heard_;
  std::optional<Publication> applied_;
  std::optional<std::uint64_t> marked_;
};

}  // namespace rumor
