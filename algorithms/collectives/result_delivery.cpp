#include "algorithms/collectives/result_delivery.h"

#include <algorithm>
#include <utility>

namespace rumor {

void Results::on_new_view(Outbox& outbox) {
  claimed_ = false;
  if (count_ > 0) outbox.push_back({kEveryone, tally()});
}

bool Results::hold(const Result& result, Outbox& outbox) {
  if (result.attempt.number < count_) return false;
  count_ = result.attempt.number + 1;
  held_ = result;
  claimed_ = false;
  if (result.attempt.view == view_.id) {
    for (const Rank child : view_.tree.children) outbox.push_back({child, result});
  } else {
    outbox.push_back({kEveryone, tally()});
  }
  return true;
}

// A peer fetches a result even if it took no part, since the way to one that did may lead through
// it.
void Results::receive(Rank from, const Tally& tally, Outbox& outbox) {
  if (tally.count < count_) {
    outbox.push_back({from, this->tally()});
  } else if (!tally.held) {
    if (std::exchange(count_, tally.count) != count_ || held_) release(outbox);
  } else if (tally.count > count_) {
    const bool on_its_way = tally.count == count_ + 1 && tally.held == view_.id;
    if (!on_its_way && !std::exchange(claimed_, true)) outbox.push_back({from, Claim{}});
  }
}

void Results::receive(Rank from, const Claim& /*claim*/, Outbox& outbox) const {
  outbox.push_back({from, held_ ? Message(*held_) : tally()});
}

void Results::advance(Outbox& outbox) {
  const Attempt next = {count_, view_.id};
  const auto has_it = [&](Rank child) {
    const auto receipt = receipts_.find(child);
    return receipt != receipts_.end() && receipt->second == next;
  };
  if (!held_ || receipt_sent_ == next || !std::ranges::all_of(view_.tree.children, has_it)) return;
  receipt_sent_ = next;
  if (view_.tree.parent) {
    outbox.push_back({*view_.tree.parent, Receipt{next}});
  } else {
    release(outbox);
  }
}

Tally Results::tally() const {
  return {count_, held_ ? std::optional(held_->attempt.view) : std::nullopt};
}

void Results::release(Outbox& outbox) {
  held_.reset();
  claimed_ = false;
  outbox.push_back({kEveryone, tally()});
}

}  // namespace rumor
