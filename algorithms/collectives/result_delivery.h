#pragma once

#include <map>
#include <optional>

#include "algorithms/node/messages.h"

namespace rumor {

/// The member list that a collective runs under, and this peer's place in its tree.
struct View {
  std::uint64_t id = 0;
  TreeNode tree{};
};

/// Counts collectives, and sees the last one's result to every peer, whoever dies meanwhile.
///
/// A result goes down the tree. After a change of view, those that have it offer it on every link.
/// Each peer holds it until receipts have gone up the tree and word has come that all have it.
class ResultDelivery {
 public:
  /// `view` must outlive this.
  explicit ResultDelivery(const View& view) : view_(view) {}

  /// How many have been completed, which is also the number of the next.
  std::uint64_t count() const { return count_; }
  bool holds() const { return held_.has_value(); }

  void on_new_view(Outbox& outbox);
  void on_close(Rank neighbour) { acks_.erase(neighbour); }

  /// Returns whether it is news.
  bool hold(const Result& result, Outbox& outbox);
  void receive(Rank from, const ResultOffer& offer, Outbox& outbox);
  void receive(Rank from, const ResultFetch& fetch, Outbox& outbox) const;
  void receive(Rank from, const ResultAck& ack) { acks_[from] = ack.attempt; }

  /// Sends the receipt, once the subtree's are here. Call it only while this peer is not searching.
  void advance(Outbox& outbox);

 private:
  ResultOffer offer() const;
  void release(Outbox& outbox);

  const View& view_;
  std::uint64_t count_ = 0;
  std::optional<Result> held_;
  bool fetching_ = false;
  std::map<Rank, Attempt> acks_;
  std::optional<Attempt> ack_sent_;
};

}  // namespace rumor
