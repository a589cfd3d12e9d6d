#include "algorithms/staleness/offers.h"

#include <algorithm>
#include <utility>

namespace rumor {

void Offers::on_send(Publication& publication) {
  if (ours_) return;
  publication.is_offer = true;
  ours_ = {.degree = publication.degree,
           .vote = publication.vote,
           .has_extra_links = publication.has_extra_links};
  is_copied_ = false;
}

// A neighbour needs our offer of one pair before it can make its offer of the next.
bool Offers::on_receive(const Publication& publication) {
  if (publication.kind == Publication::Kind::kAverage)
    std::ranges::fill(their_rounds_, std::nullopt);
  if (publication.is_offer) their_rounds_.emplace_back(publication.round);
  return their_rounds_.size() <= 2;
}

void Offers::withdraw() {
  if (ours_) ours_->degree = 0;
}

std::uint64_t Offers::last_round_to_apply() const {
  for (const std::optional<std::uint64_t>& round : their_rounds_) {
    if (round) return *round;
  }
  return kMaxCount;
}

std::optional<Offers::Pair> Offers::take_pair() {
  if (!ours_ || their_rounds_.empty()) return std::nullopt;
  Pair pair = {pairs_++, *std::exchange(ours_, std::nullopt), their_rounds_.front(), is_copied_};
  their_rounds_.pop_front();
  return pair;
}

bool Offers::take_needs_copy() {
  return ours_ && ours_->degree > 0 && !std::exchange(is_copied_, true);
}

}  // namespace rumor
