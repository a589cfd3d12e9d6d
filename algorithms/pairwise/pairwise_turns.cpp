#include "algorithms/pairwise/pairwise_turns.h"

#include <algorithm>
#include <utility>

#include "algorithms/pairwise/outer_schedule.h"

namespace rumor {

PairwiseTurns::PairwiseTurns(Services& services)
    : Rounds(services),
      warm_up_turns_(turns_to_warm_up(options_.compression)),
      pairing_(services.context, services.member_list()),
      executor_(services.context, services.executor, services.jump_guard, services.self()) {}

std::vector<Reference> PairwiseTurns::references() const {
  std::vector<Reference> references;
  for (const GossipLink& link : links_) {
    const PairLink& pair = pairs_.at(link.neighbour);
    if (!pair.must_clear)
      references.push_back({link.neighbour, pair.id, pair.cold_turns, *link.replica});
  }
  return references;
}

void PairwiseTurns::on_open(Rank neighbour) {
  Rounds::on_open(neighbour);
  reset(neighbour);
}

void PairwiseTurns::on_new_view() {
  const auto is_gone = [this](const auto& it) { return links_.find(it.first) == nullptr; };
  std::erase_if(pairs_, is_gone);
  std::erase_if(measures_.distances, is_gone);
}

void PairwiseTurns::start(const Tensors& from) {
  clock_ = {from.round, from.progress};
  for (GossipLink& link : links_) {
    link.start(from.founding && link.opened_before_faults, options_.broadcasts(), services_.outbox);
    if (link.is_in_rounds()) load_reference(link, {.id = PairLink::kStartingWeights});
  }
}

void PairwiseTurns::adopt(const Tensors& from) {
  clock_.progress = from.progress;
  withdraw_offers();
  for (GossipLink& link : links_) link.bar_received();
}

void PairwiseTurns::receive(Rank from, Publication&& publication) {
  if (adaptive_interval_ && publication.is_offer) adaptive_interval_->on_diff(from, publication);
  enqueue(*links_.find(from), std::move(publication));
}

// The momentum belongs to the weights that the user has replaced.
void PairwiseTurns::resync() {
  withdraw_offers();
  forgets_momentum_ = true;
}

// The round must never fall. With a checkpoint of a round that this peer has published already, it
// keeps its round, and also its references, which the neighbours still share.
void PairwiseTurns::restore(const RestoreRequest& saved) {
  clock_.progress = saved.clock.progress;
  withdraw_offers();
  if (clock_.round > 0 && saved.clock.round <= clock_.round) return;
  clock_ = saved.clock;
  for (GossipLink& link : links_) {
    reset(link.neighbour);
    const auto found = std::ranges::find(saved.references, link.neighbour, &Reference::neighbour);
    if (found != saved.references.end()) load_reference(link, *found);
    link.pending_snapshot = clock_.unmixed ? GossipLink::PendingSnapshot::kMixable
                                           : GossipLink::PendingSnapshot::kPlain;
  }
}

// All peers drop their offers in flight, so the references stay the same at both ends.
void PairwiseTurns::take_average(const Result& /*average*/) {
  clock_.unmixed = false;
  for (auto& [neighbour, pair] : pairs_) pair.offers.clear();
}

Task PairwiseTurns::read_replica(Rank /*neighbour*/) {
  services_.outcome.error = "pairwise gossip keeps no replicas.";
  return {};
}

Task PairwiseTurns::next_task(bool paused) {
  if (!references_to_load_.empty()) {
    return make_task([this, all = std::exchange(references_to_load_, {})] { executor_.load(all); },
                     [] {});
  }
  if (std::exchange(forgets_momentum_, false))
    return make_task([this] { services_.executor.write_memory([](auto /*zeros*/) {}); }, [] {});
  if (services_.bootstrap.has_weights() && std::ranges::any_of(links_, &GossipLink::needs_snapshot))
    return open_links();
  return wants_round(paused) && awaited().empty() ? run_round() : Task();
}

// A block's pull must be in before its next turn, or two pulls would undo the same difference.
std::uint64_t PairwiseTurns::allowed_lag() const {
  return std::min<std::uint64_t>(staleness_, interval_of({clock_.round, vote_.interval}) - 1);
}

bool PairwiseTurns::awaits(const GossipLink& link) const {
  return link.state == GossipLink::State::kPublishing && !is_current(link);
}

void PairwiseTurns::load_reference(GossipLink& link, Reference reference) {
  if (!link.replica) link.replica = links_.unused_replica();
  reference.replica = *link.replica;
  pairs_[link.neighbour] = {reference.id, reference.cold_turns, false};
  references_to_load_.push_back(std::move(reference));
}

void PairwiseTurns::withdraw_offers() {
  clock_.unmixed = false;
  for (auto& [neighbour, pair] : pairs_) pair.withdraw_offers();
}

// A checkpoint does not hold the offer that was in flight when it was saved. The published weights
// and the reference give the same offer again.
Task PairwiseTurns::open_links() {
  Publication opening = {.round = clock_.round,
                         .progress = clock_.progress,
                         .kind = Publication::Kind::kSnapshot,
                         .vote = vote_};
  TurnWork work;
  std::optional<Rank> partner;
  std::vector<Rank> opened;
  for (GossipLink& link : links_) {
    if (!link.needs_snapshot()) continue;
    opened.push_back(link.neighbour);
    link.state = GossipLink::State::kPublishing;
    const auto pending = std::exchange(link.pending_snapshot, GossipLink::PendingSnapshot::kNone);
    pairing_.follow_member_list();
    if (pending == GossipLink::PendingSnapshot::kMixable && clock_.unmixed &&
        pairing_.partner(opening.slice()) == link.neighbour) {
      partner = plan_offer(opening, work);
    }
  }
  if (partner) work.slice = opening.slice();
  const auto send_all = [this, opening, opened, partner](const TurnOutput& output) {
    for (GossipLink& link : links_) {
      if (link.is_in_rounds() && std::ranges::count(opened, link.neighbour) > 0)
        send(link, opening, output, link.neighbour == partner);
    }
  };
  return make_task([this, work] { return executor_.run(work); }, send_all);
}

Task PairwiseTurns::run_round() {
  drop_spent_links();
  TurnWork work;
  for (GossipLink& link : links_) collect_pairs(link, work);
  std::optional<Publication> next;
  std::optional<Rank> partner;
  if (stage_ == Stage::kPublish) next = next_publication(Publication::Kind::kDiff);
  if (next && !is_idle_round()) {
    work.slice = next->slice();
    // A program that runs by itself trains as it would without Rumor, unless it sets the options.
    const bool is_alone = services_.context.topology.graph.size() == 1 && pairs_.empty();
    pairing_.follow_member_list();
    work.step = outer_step(options_, interval_of(next->slice()), pairing_.peers(),
                           is_alone ? 0 : next->progress);
    work.jumps = std::exchange(jumps_, {});
    partner = plan_offer(*next, work);
  }
  work.step_end = step_end(next);
  const auto finish = [this, next, partner, is_idle = is_idle_round()](const TurnOutput& output) {
    for (const auto& [id, distance] : output.distances) measures_.distances[id] = distance;
    clock_.unmixed = false;
    stage_ = Stage::kIdle;
    if (!next) return;
    for (GossipLink& link : links_) {
      if (link.is_in_rounds()) send(link, *next, output, link.neighbour == partner);
    }
    on_published(*next);
    if (is_idle) clock_.unmixed = false;
  };
  return make_task([this, work = std::move(work)] { return executor_.run(work); }, finish);
}

void PairwiseTurns::collect_pairs(GossipLink& link, TurnWork& work) {
  if (clock_.round < allowed_lag()) return;
  const std::uint64_t due = clock_.round - allowed_lag();
  for (Publication& theirs : link.queue.take(due, std::nullopt)) {
    if (is_from_own_side(link, theirs)) jumps_.merge(theirs.jumps);
    if (theirs.is_offer) match(link, std::move(theirs), work);
  }
  // This drops the offers that have found no answer.
  pairs_.at(link.neighbour).take_offer(due);
}

void PairwiseTurns::match(GossipLink& link, Publication theirs, TurnWork& work) {
  PairLink& pair = pairs_.at(link.neighbour);
  std::optional<Publication> ours = pair.take_offer(theirs.round);
  if (!ours || ours->slice() != theirs.slice()) return;
  if (ours->reference != theirs.reference) return reset(link.neighbour);
  if (ours->checksum != theirs.checksum) {
    if (!link.has_left())
      services_.violations.push_back({link.neighbour, "has another reference than this peer"});
    return reset(link.neighbour);
  }
  pair.on_exchange(*ours, interval_of(ours->slice()));
  const bool pulls = ours->degree > 0 && theirs.degree > 0 && is_from_own_side(link, theirs);
  const float share = std::min(ours->momentum_share, theirs.momentum_share);
  work.pairs.push_back({link.neighbour, *link.replica, std::move(ours->payload), std::move(theirs),
                        pulls ? pairing_.weight(link.neighbour) : 0, share});
}

// This happens only when the interval changes, or when this peer skips rounds.
bool PairwiseTurns::overlaps_offer_in_flight(Slice slice) const {
  const std::size_t interval = interval_of(slice);
  const auto overlaps = [&](const Publication& offer) {
    return interval_of(offer.slice()) != interval || (slice.round - offer.round) % interval == 0;
  };
  return std::ranges::any_of(links_, [&](const GossipLink& link) {
    return std::ranges::any_of(pairs_.at(link.neighbour).offers, overlaps);
  });
}

// Returns the partner, if this peer can make it an offer. The pairing must be up to date.
std::optional<Rank> PairwiseTurns::plan_offer(Publication& publication, TurnWork& work) {
  const std::optional<Rank> partner = pairing_.partner(publication.slice());
  GossipLink* link = partner ? links_.find(*partner) : nullptr;
  if (link == nullptr || !link->is_in_rounds() || overlaps_offer_in_flight(publication.slice()))
    return std::nullopt;
  if (!link->replica) link->replica = links_.unused_replica();
  if (std::exchange(pairs_.at(*partner).must_clear, false)) work.cleared.push_back(*link->replica);
  work.reference = link->replica;
  publication.momentum_share = pairing_.momentum_share(interval_of(publication.slice()));
  return partner;
}

void PairwiseTurns::send(GossipLink& link, Publication publication, const TurnOutput& output,
                         bool is_partner) {
  PairLink& pair = pairs_.at(link.neighbour);
  publication.jumps = output.jumps;
  if (is_partner) {
    publication.is_offer = true;
    publication.payload = output.offer;
    publication.checksum = output.checksum;
    publication.reference = pair.id;
    publication.degree = pair.is_warm() ? 1 : 0;
  }
  stamp(link, publication);
  if (is_partner) pair.offers.push_back(publication);
  if (!link.has_left()) services_.outbox.push_back({link.neighbour, std::move(publication)});
}

}  // namespace rumor
