#include "algorithms/gossip/rounds.h"

#include <algorithm>
#include <utility>

#include "algorithms/interval/intervals.h"
#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

Rounds::Rounds(Services& services)
    : services_(services),
      options_(services.context.options),
      staleness_(options_.staleness),
      mixing_(services.context, services.self()),
      links_(services.context, services.self(), mixing_, services.outbox) {
  if (options_.fixed_interval > 0) return;
  // No two peers are further apart than their path through the first peer.
  const Graph& graph = services.context.topology.graph;
  const std::size_t hops = std::min(2 * graph.depth(), graph.size() - 1);
  vote_ = adaptive_interval_.emplace((staleness_ + 1) * hops + 3).vote();
}

std::vector<Rank> Rounds::awaited() const {
  return links_.ids_where([this](const GossipLink& link) { return awaits(link); });
}

std::uint64_t Rounds::max_lead() const {
  return (staleness_ + 1) * services_.member_list().reach();
}

// Peers load their checkpoints at different moments. So only the rounds count that both ends have
// published since this peer's own load.
bool Rounds::sees_other_lineage() const {
  const Lineage& own = services_.sides.lineage();
  return std::ranges::any_of(links_, [&](const GossipLink& link) {
    const auto& last = link.queue.last_received();
    return link.is_active() && last && last->lineage != own.id && last->round > own.round &&
           last->round <= clock_.round;
  });
}

SyncProtocol::ReplicaNeed Rounds::replica_need() const {
  const std::size_t per_link = services_.context.replicas_per_link();
  if (per_link == 0 || links_.begin() == links_.end()) return {};
  const auto last = std::ranges::max_element(
      links_, {}, [](const GossipLink& it) { return it.replica.value_or(SIZE_MAX); });
  return {std::max(links_.replicas(), per_link * std::ranges::size(links_)), last->neighbour};
}

void Rounds::on_open(Rank neighbour) {
  GossipLink& link = links_.open(neighbour);
  link.opened_before_faults = services_.membership.is_unbroken();
  if (adaptive_interval_) send_probe(services_.context, neighbour, services_.outbox);
  if (services_.bootstrap.has_weights()) link.start(false, false, services_.outbox);
}

void Rounds::receive(Rank /*from*/, const Probe& probe) {
  if (adaptive_interval_) adaptive_interval_->on_probe(seconds_for_model(services_.context, probe));
}

void Rounds::begin_step(const StepRequest& request) {
  RUMOR_ASSERT(!running());
  if (adaptive_interval_) adaptive_interval_->on_step(request.seconds);
  stage_ = Stage::kPublish;
  is_step_ = true;
}

// If a neighbour has already completed this collective, its later rounds are no reason to run one:
// our own result is on its way.
std::optional<std::uint64_t> Rounds::wait_in_collective() {
  const bool is_behind = std::ranges::any_of(links_, [this](const GossipLink& link) {
    const auto& last = link.queue.last_received();
    return !link.has_left() && last && last->round > clock_.round &&
           last->collectives <= services_.results.count();
  });
  if (!is_behind && !services_.last_round) return clock_.round;
  stage_ = Stage::kPublish;
  is_step_ = false;
  return std::nullopt;
}

bool Rounds::wants_round(bool paused) const {
  return running() && !paused && (!services_.sides.pauses() || services_.last_round);
}

bool Rounds::is_current(const GossipLink& link) const {
  const auto& last = link.queue.last_received();
  return last && last->round + allowed_lag() >= clock_.round;
}

std::optional<Clock> Rounds::step_end(const std::optional<Publication>& next) const {
  if (!next || !is_step_ || !options_.overlap || services_.last_round) return std::nullopt;
  return Clock{next->round, next->progress, true};
}

bool Rounds::is_from_own_side(const GossipLink& link, const Publication& theirs) const {
  return theirs.lineage == services_.sides.lineage().id && !link.is_barred(theirs) &&
         services_.sides.is_released(link.neighbour);
}

const Publication* Rounds::applied_from_own_side(const GossipLink& link) const {
  const auto& theirs = link.queue.applied();
  return theirs && is_from_own_side(link, *theirs) ? &*theirs : nullptr;
}

// A neighbour may be `staleness` rounds ahead, both before and after it skips rounds. The other 6
// places are for the rounds in flight, with their snapshots and averages.
void Rounds::enqueue(GossipLink& link, Publication publication) {
  const std::uint64_t round = publication.round;
  if (!link.queue.push(std::move(publication), 2 * staleness_ + 6))
    throw Violation{link.neighbour, cat("sent round ", round, " out of turn")};
  if (!services_.sides.is_released(link.neighbour)) link.bar_received();
}

// Dropping a link here, and not when its Leave arrives, keeps timing out of the result.
void Rounds::drop_spent_links() {
  links_.drop_if([this](const GossipLink& link) { return link.has_left() && !is_current(link); });
}

// The round skips ahead to the furthest neighbour's, and the progress to the slowest neighbour's.
Publication Rounds::next_publication(Publication::Kind kind) {
  std::uint64_t round = clock_.round + 1;
  std::optional<std::uint64_t> slowest;
  for (const GossipLink& link : links_) {
    // Skip so far that the neighbour need not wait. Steps that this peer took during that wait
    // would push the progress past the neighbour's.
    const auto& last = link.queue.last_received();
    if (last && last->round > round + staleness_) round = last->round - allowed_lag();
    if (const Publication* applied = applied_from_own_side(link)) {
      // A neighbour that is ahead has taken steps that this peer is still to take.
      const std::uint64_t lead = applied->round - std::min(applied->round, clock_.round);
      slowest = std::min(slowest.value_or(kMaxCount),
                         applied->progress - std::min(applied->progress, lead));
    }
  }
  return {.round = round,
          .progress = std::max(clock_.progress, slowest.value_or(0)) + (is_step_ ? 1 : 0),
          .kind = kind,
          .vote = vote_for(round)};
}

void Rounds::stamp(const GossipLink& link, Publication& publication) const {
  publication.collectives = services_.results.count();
  publication.lineage = services_.sides.lineage().id;
  if (!services_.sides.is_released(link.neighbour)) publication.degree = 0;
}

void Rounds::on_published(const Publication& publication) {
  clock_ = {publication.round, publication.progress, true};
  vote_ = publication.vote;
  if (adaptive_interval_)
    measures_.interval = services_.context.schedule.interval_of(publication.slice());
  if (!options_.overlap) stage_ = Stage::kMix;
}

// A neighbour's last vote may belong to the epoch that ends, or already to the next. So the votes
// are counted before and after the change of epoch.
IntervalVote Rounds::vote_for(std::uint64_t round) {
  if (!adaptive_interval_) return {};
  const auto count_votes = [this] {
    for (const GossipLink& link : links_) {
      if (link.queue.applied()) adaptive_interval_->count_vote(*link.queue.applied());
      if (link.queue.last_received()) adaptive_interval_->count_vote(*link.queue.last_received());
    }
  };
  count_votes();
  adaptive_interval_->enter(round);
  count_votes();
  return adaptive_interval_->vote();
}

}  // namespace rumor
