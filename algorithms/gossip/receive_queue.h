#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "algorithms/node/messages.h"

namespace rumor {

/// The result of an average. A publication can name it instead of carrying the weights.
struct KnownAverage {
  std::uint64_t id = 0;
  Bytes flat;
};

/// The publications of one neighbour that wait to be applied to its replica.
class ReceiveQueue {
 public:
  /// Returns false if the publication is out of order, or if `limit` publications are waiting.
  [[nodiscard]] bool push(Publication publication, std::size_t limit);

  /// Adds to the spread snapshot that was pushed last, which has `flat_bytes` in all. Returns false
  /// if no snapshot lacks that much.
  [[nodiscard]] bool add(const SnapshotPiece& piece, std::size_t flat_bytes);

  /// The replica starts equal to the neighbour's round 0, without a snapshot.
  void assume_start();
  /// The replica is wrong. Diffs are dropped until the next snapshot.
  void invalidate() { applied_.reset(); }

  /// Removes the publications up to `round`, and returns those that the replica must apply.
  std::vector<Publication> take(std::uint64_t round, const std::optional<KnownAverage>& average);

  /// The last publication that has arrived, without its payload.
  const std::optional<Publication>& last_received() const { return last_received_; }
  /// The publication that the replica equals after the last `take`. None while it is not valid.
  const std::optional<Publication>& applied() const { return applied_; }
  const std::deque<Publication>& pending() const { return pending_; }
  /// Whether the neighbour has said that it took the average with this id.
  bool has_average(std::uint64_t id) const { return last_average_ == id; }

 private:
  bool awaits_pieces() const { return !pending_.empty() && pending_.front().is_spread; }

  std::deque<Publication> pending_;
  std::optional<Publication> last_received_;
  std::optional<Publication> applied_;
  std::optional<std::uint64_t> last_average_;
  std::size_t snapshot_bytes_ = 0;  // How much of a spread snapshot has arrived.
  std::size_t held_back_ = 0;       // How many diffs have had to wait for it.
};

}  // namespace rumor
