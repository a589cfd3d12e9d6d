#include "algorithms/collectives/result_delivery.h"

#include <algorithm>
#include <utility>

namespace rumor {

void ResultDelivery::on_new_view() {
  fetching_ = false;
  if (count_ > 0) outbox_.push_back({kEveryone, offer()});
}

bool ResultDelivery::hold(const Result& result, Children children) {
  if (result.attempt.number < count_) return false;
  count_ = result.attempt.number + 1;
  held_ = result;
  fetching_ = false;
  if (result.attempt.view != view_.id) {
    outbox_.push_back({kEveryone, offer()});
  } else if (children == Children::kNeedIt) {
    for (const Rank child : view_.tree.children) outbox_.push_back({child, result});
  }
  return true;
}

// A peer fetches a result even if it took no part, because a peer that did may be reachable only
// through it.
void ResultDelivery::receive(Rank from, const ResultOffer& offer) {
  if (offer.count < count_) {
    outbox_.push_back({from, this->offer()});
  } else if (!offer.held) {
    if (std::exchange(count_, offer.count) != count_ || held_) release();
  } else if (offer.count > count_) {
    const bool on_its_way = offer.count == count_ + 1 && offer.held == view_.id;
    if (!on_its_way && !std::exchange(fetching_, true)) outbox_.push_back({from, ResultFetch{}});
  }
}

void ResultDelivery::receive(Rank from, const ResultFetch& /*fetch*/) {
  outbox_.push_back({from, held_ ? Message(*held_) : offer()});
}

void ResultDelivery::advance() {
  const Attempt next = {count_, view_.id};
  const auto has_it = [&](Rank child) {
    const auto ack = acks_.find(child);
    return ack != acks_.end() && ack->second == next;
  };
  if (!held_ || ack_sent_ == next || !std::ranges::all_of(view_.tree.children, has_it)) return;
  ack_sent_ = next;
  if (view_.tree.parent) {
    outbox_.push_back({*view_.tree.parent, ResultAck{next}});
  } else {
    release();
  }
}

ResultOffer ResultDelivery::offer() const {
  return {count_, held_ ? std::optional(held_->attempt.view) : std::nullopt};
}

void ResultDelivery::release() {
  held_.reset();
  fetching_ = false;
  outbox_.push_back({kEveryone, offer()});
}

}  // namespace rumor
