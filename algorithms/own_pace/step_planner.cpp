#include "algorithms/own_pace/step_planner.h"

#include <algorithm>
#include <utility>

#include "algorithms/pairwise/outer_schedule.h"

namespace rumor {

void StepPlanner::apply_answers(Rank neighbour, std::uint64_t round) {
  PacedLink& link = links_.at(neighbour);
  while (link.leader && link.leader->has_answers()) {
    auto [offer, sent_in, answer, is_withdrawn] = link.leader->take_answered(round);
    if (!answer->is_offer) continue;
    // Another link may have brought this slice up to date since the offer was made.
    if (is_withdrawn || (offer.is_behind && !answer->is_behind &&
                         !catch_up_.is_behind(offer.slice(), interval_of(offer))))
      answer->degree = 0;
    const float weight = note_exchange(neighbour, *answer, offer.is_behind, answer->is_behind);
    const float share = answer->momentum_share;
    work_.answered.push_back(
        {neighbour, link.reference, std::move(offer.payload), std::move(*answer), weight, share});
  }
}

// However many rounds there are, each slice gets at most one pass. That pass makes up for the turns
// that the slice has missed.
void StepPlanner::serve_rounds(const Clock& from, const Clock& to) {
  // A program that runs by itself trains as it would without Rumor, unless it sets the options.
  const bool is_alone = services_.context.topology.graph.size() == 1 && links_.empty();
  const OuterStep step = outer_step(services_.context.options, interval_, pairing_.peers(),
                                    is_alone ? 0 : to.progress);
  const std::uint64_t rounds = std::min<std::uint64_t>(to.round - from.round, interval_);
  for (std::uint64_t round = to.round - rounds + 1; round <= to.round; ++round) {
    const Slice turn = slice_of(round);
    work_.passes.push_back({turn, repeated(step, (round - from.round - 1) / interval_ + 1)});
    const std::size_t stepped = work_.passes.size() - 1;
    const std::optional<Rank> partner = pairing_.partner(turn);
    for (const auto& [id, link] : links_) {
      std::optional<Outgoing> offer = plan_offer(id, turn, id == partner);
      if (!offer) continue;
      if (id == partner && offer->message.slice() == turn) {
        work_.passes[stepped].offer = std::move(offer);
      } else {
        work_.passes.push_back({offer->message.slice(), std::nullopt, std::move(offer)});
      }
    }
  }
}

void StepPlanner::answer_offers(std::uint64_t round) {
  for (auto& [id, link] : links_) {
    while (link.follower && link.follower->waiting() > 0)
      work_.replies.push_back(plan_reply(id, link, round));
  }
}

Slice StepPlanner::slice_of(std::uint64_t round) const {
  return {round, services_.context.schedule.is_adaptive() ? interval_ : 0};
}

Publication StepPlanner::header(Slice slice) const {
  return {.round = slice.round,
          .collectives = services_.results.count(),
          .vote = {slice.interval},
          .lineage = services_.sides.lineage().id,
          .is_offer = true,
          .is_behind = catch_up_.is_behind(slice, services_.context.schedule.interval_of(slice))};
}

// A new reference also gets offers between the link's turns, so that it can pull sooner.
std::optional<Outgoing> StepPlanner::plan_offer(Rank neighbour, Slice turn, bool is_its_turn) {
  PacedLink& link = links_.at(neighbour);
  if (!link.is_active() || !link.leader || !services_.sides.is_released(neighbour) ||
      (!is_its_turn && link.leader->is_warm()))
    return std::nullopt;
  const double now = services_.membership.now();
  const std::optional<Slice> slice = link.leader->choose(turn, interval_, now);
  if (!slice) return std::nullopt;
  Publication offer = header(*slice);
  offer.degree = links_.size();
  offer.momentum_share = pairing_.momentum_share(interval_);
  offer.is_late = !is_its_turn || *slice != turn;
  const bool clears = link.leader->begin(offer, turn.round, now);
  return Outgoing{neighbour, link.reference, clears, std::move(offer)};
}

Reply StepPlanner::plan_reply(Rank neighbour, PacedLink& link, std::uint64_t round) {
  Publication offer = link.follower->take_offer();
  const Follower::Reference reference = link.follower->follow_reference(offer);
  Publication answer = header(offer.slice());
  answer.is_offer = reference != Follower::Reference::kUnusable;
  const bool is_late =
      offer.is_late || interval_of(offer) != interval_ || round >= offer.round + interval_;
  if (answer.is_offer && offer.degree > 0 && offer.lineage == answer.lineage &&
      offer.collectives == answer.collectives && services_.sides.is_released(neighbour)) {
    answer.degree = is_late ? std::max(offer.degree, links_.size()) : 1;
  }
  if (!is_late && offer.is_behind == answer.is_behind)
    answer.momentum_share = std::min(offer.momentum_share, pairing_.momentum_share(interval_));
  const float weight = note_exchange(neighbour, answer, answer.is_behind, offer.is_behind);
  return {{neighbour, link.reference, reference == Follower::Reference::kNew, answer},
          {neighbour, link.reference, {}, std::move(offer), weight, answer.momentum_share}};
}

// Returns the weight of this peer's pull.
float StepPlanner::note_exchange(Rank neighbour, const Publication& answer, bool is_behind,
                                 bool partner_is_behind) {
  links_.at(neighbour).watch.on_exchange(answer.degree > 0, interval_of(answer));
  if (answer.degree > 0 && is_behind && !partner_is_behind)
    catch_up_.on_taken(answer.slice(), interval_of(answer));
  return weight_of_pull(pairing_.weight(neighbour), answer, is_behind, partner_is_behind);
}

}  // namespace rumor
