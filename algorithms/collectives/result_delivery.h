#pragma once

#include <map>
#include <optional>

#include "algorithms/node/messages.h"

namespace rumor {

/// One version of the member list, and this peer's place in its spanning tree.
struct View {
  std::uint64_t id = 0;
  TreeNode tree{};
  std::vector<Rank> absent{};  ///< The peers of the run that are not present.
};

/// Counts collectives, and gets the last result to every peer even if others die meanwhile.
///
/// A result goes down the tree. After a change of view, the peers that have it offer it on every
/// link. Each peer holds the result until acks have gone up the tree, and the root has announced
/// that all peers have it.
class ResultDelivery {
 public:
  /// The children have a result that this peer has passed on in pieces.
  enum class Children { kNeedIt, kHaveIt };

  /// The references must outlive this.
  ResultDelivery(const View& view, Outbox& outbox) : view_(view), outbox_(outbox) {}

  /// How many collectives have been completed, which is also the number of the next one.
  std::uint64_t count() const { return count_; }
  /// Whether some peer may still need the last result from this one.
  bool holds() const { return held_.has_value(); }

  void on_new_view();
  void on_close(Rank neighbour) { acks_.erase(neighbour); }

  /// Keeps a result and passes it on. Returns false if it is not new.
  bool hold(const Result& result, Children children);
  void receive(Rank from, const ResultOffer& offer);
  void receive(Rank from, const ResultFetch& fetch);
  void receive(Rank from, const ResultAck& ack) { acks_[from] = ack.attempt; }

  /// Sends the ack, once all children have sent theirs. Do not call it while this peer searches.
  void advance();

 private:
  ResultOffer offer() const;
  void release();

  const View& view_;
  Outbox& outbox_;
  std::uint64_t count_ = 0;
  std::optional<Result> held_;
  bool fetching_ = false;
  std::map<Rank, Attempt> acks_;
  std::optional<Attempt> ack_sent_;
};

}  // namespace rumor
