#include "algorithms/sampling/cursor.h"

#include <utility>

namespace rumor {

void Cursor::go_back_for(Rank lost, std::uint64_t from) {
  if (from < position_) skipped_.push_back({lost, from, position_});
}

std::uint64_t Cursor::peek(const Deal& deal, Rank self) {
  for (; !skipped_.empty(); skipped_.pop_front()) {
    auto& [peer, from, to] = skipped_.front();
    for (; from < to; ++from) {
      if (deal.planned_owner(from) == peer && deal.owner(from) == self) return from;
    }
  }
  return deal.next_of(self, position_);
}

std::uint64_t Cursor::take(const Deal& deal, Rank self, std::uint64_t steps) {
  if (taken_ == 0) first_step_ = last_step_ = steps;
  if (std::exchange(last_step_, steps) != steps)
    samples_per_step_ = static_cast<double>(taken_) / static_cast<double>(steps - first_step_);
  ++taken_;
  const std::uint64_t next = peek(deal, self);
  (skipped_.empty() ? position_ : skipped_.front().from) = next + 1;
  return next;
}

}  // namespace rumor
