#include "algorithms/own_pace/exchange.h"

#include <algorithm>
#include <utility>

namespace rumor {
namespace {

// A link may always have this many offers on their way. It may have as many more as it has lately
// delivered: within this many of its shortest round trips, plus these seconds. So a long link is
// filled, and a slow one gets no queue.
constexpr std::size_t kLeastWindow = 2;
constexpr double kDelayFactor = 1.5;
constexpr double kDelaySeconds = 0.1;

}  // namespace

Leader::Leader(bool is_founder, std::size_t warm_up_turns)
    : warm_up_turns_(warm_up_turns),
      reference_(is_founder ? kFoundersReference : kFoundersReference + 1),
      must_clear_(!is_founder),
      offered_(1, is_founder ? warm_up_turns : 0) {}

// Offers in flight still need the old reference and the old slices, so a change waits for them.
std::optional<Slice> Leader::choose(Slice turn, std::size_t interval, double now) {
  const bool must_drain = must_clear_ || interval != offered_.size();
  if (!has_room(now) || in_flight_.size() >= (must_drain ? 1 : interval)) return std::nullopt;
  const std::uint64_t least = std::ranges::min(offered_);
  if (interval != offered_.size()) offered_.assign(interval, least);
  // A slice may be one turn ahead of the others, since each comes to this link in its own time.
  const std::size_t due = turn.round % interval;
  if (offered_[due] <= least + (is_warm() ? 1 : 0) && !is_in_flight(due)) return turn;
  for (std::size_t age = 1; age < interval; ++age) {
    const std::size_t index = (due + interval - age) % interval;
    if (offered_[index] == least && !is_in_flight(index))
      return Slice(turn.round >= age ? turn.round - age : index, turn.interval);
  }
  return std::nullopt;
}

bool Leader::begin(Publication& offer, std::uint64_t round, double now) {
  offer.reference = reference_;
  offer.is_late = offer.is_late || answers_come_late_;
  if (offered_[offer.round % offered_.size()]++ < warm_up_turns_) offer.degree = 0;
  in_flight_.push_back({offer, round});
  unacknowledged_.push_back(now);
  ++unsent_;
  return std::exchange(must_clear_, false);
}

void Leader::on_sent(const Publication& offer) {
  in_flight_[in_flight_.size() - unsent_--].offer = offer;
}

bool Leader::on_receipt(std::uint64_t offers_received, double now) {
  if (offers_received < received_ || offers_received - received_ + unsent_ > unacknowledged_.size())
    return false;
  for (; received_ < offers_received; ++received_, unacknowledged_.pop_front()) {
    const double seconds = now - unacknowledged_.front();
    receipts_.push_back(now);
    if (receipts_.size() > offered_.size()) receipts_.pop_front();
    round_trip_ = std::min(round_trip_.value_or(seconds), seconds);
  }
  return true;
}

bool Leader::on_answer(Publication answer, double now) {
  const auto sent_end = in_flight_.end() - static_cast<std::ptrdiff_t>(unsent_);
  const auto first =
      std::find_if(in_flight_.begin(), sent_end, [](const InFlight& it) { return !it.answer; });
  if (first == sent_end || first->offer.slice() != answer.slice()) return false;
  if (first->offer.degree == 0 && answer.degree > 0) return false;
  first->answer = std::move(answer);
  return on_receipt(std::max(++answered_, received_), now);
}

Leader::InFlight Leader::take_answered(std::uint64_t round) {
  InFlight first = std::move(in_flight_.front());
  in_flight_.pop_front();
  answers_come_late_ = round >= first.sent_in + offered_.size();
  if (!first.answer->is_offer && first.offer.reference == reference_) start_from_zero();
  return first;
}

void Leader::restart() {
  for (InFlight& it : in_flight_) it.is_withdrawn = true;
  start_from_zero();
}

bool Leader::is_warm() const { return std::ranges::min(offered_) >= warm_up_turns_; }

void Leader::start_from_zero() {
  ++reference_;
  must_clear_ = true;
  std::ranges::fill(offered_, 0);
}

bool Leader::has_room(double now) {
  const double lately = now - kDelayFactor * round_trip() - kDelaySeconds;
  while (!receipts_.empty() && receipts_.front() < lately) receipts_.pop_front();
  return unacknowledged_.size() < kLeastWindow + receipts_.size();
}

bool Leader::is_in_flight(std::size_t index) const {
  return std::ranges::any_of(
      in_flight_, [&](const InFlight& it) { return it.offer.round % offered_.size() == index; });
}

bool Follower::on_offer(Publication offer, std::size_t interval) {
  if (!offer.is_offer || waiting_.size() >= interval) return false;
  waiting_.push_back(std::move(offer));
  ++received_;
  return true;
}

Publication Follower::take_offer() {
  Publication offer = std::move(waiting_.front());
  waiting_.pop_front();
  return offer;
}

Follower::Reference Follower::follow_reference(const Publication& offer) {
  if (offer.reference <= reference_)
    return is_usable_ && offer.reference == reference_ ? Reference::kInUse : Reference::kUnusable;
  reference_ = offer.reference;
  is_usable_ = true;
  return Reference::kNew;
}

float weight_of_pull(float full, const Publication& answer, bool is_behind,
                     bool partner_is_behind) {
  if (answer.degree == 0) return 0;
  if (is_behind != partner_is_behind) return is_behind ? 1 : 0;
  return full / static_cast<float>(answer.degree);
}

}  // namespace rumor
