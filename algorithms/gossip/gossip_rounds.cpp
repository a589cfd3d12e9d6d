#include "algorithms/gossip/gossip_rounds.h"

#include <algorithm>
#include <utility>

#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

namespace {

// Pulls that arrive late can oscillate if their gain exceeds pi / 2, and a graph's gain is below 2.
constexpr float kStaleDamping = 0.75F;

}  // namespace

using Kind = Publication::Kind;
using LinkState = GossipLink::State;
using PendingSnapshot = GossipLink::PendingSnapshot;

std::unique_ptr<SyncProtocol> make_gossip_rounds(Services& services) {
  return std::make_unique<GossipRounds>(services);
}

GossipRounds::GossipRounds(Services& services)
    : services_(services),
      options_(services.context.options),
      staleness_(options_.staleness),
      keeps_replicas_(services.context.rule.keeps_replicas()),
      mixing_(services.context, services.self()),
      executor_(services.context, services.executor, services.jump_guard, services.self()),
      links_(services.context, services.self(), mixing_, services.outbox) {
  if (options_.fixed_interval > 0) return;
  // No two peers are further apart than their path through the first peer.
  const Graph& graph = services.context.topology.graph;
  const std::size_t hops = std::min(2 * graph.depth(), graph.size() - 1);
  vote_ = adaptive_interval_.emplace((staleness_ + 1) * hops + 3).vote();
}

std::vector<Rank> GossipRounds::awaited() const {
  return links_.ids_where([this](const GossipLink& link) { return awaits(link); });
}

std::uint64_t GossipRounds::max_lead() const {
  return (staleness_ + 1) * services_.member_list().reach();
}

// Peers load their checkpoints at different moments. So only the rounds count that both ends have
// published since this peer's own load.
bool GossipRounds::sees_other_lineage() const {
  const Lineage& own = services_.sides.lineage();
  return std::ranges::any_of(links_, [&](const GossipLink& link) {
    const auto& last = link.queue.last_received();
    return link.is_active() && last && last->lineage != own.id && last->round > own.round &&
           last->round <= clock_.round;
  });
}

void GossipRounds::on_open(Rank neighbour) {
  GossipLink& link = links_.open(neighbour);
  link.opened_before_faults = !services_.membership.is_disturbed();
  if (services_.bootstrap.has_weights()) link.start(false, false, services_.outbox);
}

// After a change of members, some neighbours may never get the last average.
void GossipRounds::on_new_view() {
  for (GossipLink& link : links_) link.awaits_average = false;
}

void GossipRounds::start(const Tensors& from) {
  clock_ = {from.round, from.progress, from.founding && !options_.broadcasts()};
  for (GossipLink& link : links_) {
    link.start(from.founding && link.opened_before_faults, options_.broadcasts(), services_.outbox);
    if (link.is_in_rounds() && keeps_replicas_) link.replica = replicas_to_start_++;
  }
}

void GossipRounds::adopt(const Tensors& from) {
  clock_.progress = from.progress;
  resync_ = true;
  for (GossipLink& link : links_) link.bar_received();
}

void GossipRounds::receive(Rank from, Publication&& publication) {
  GossipLink& link = *links_.find(from);
  const std::uint64_t round = publication.round;
  if (publication.kind == Kind::kDiff) {
    auto diff = link.heads.receive(from, std::move(publication), services_.context.schedule);
    if (!diff) return;
    publication = std::move(*diff);
  } else if (publication.kind != Kind::kAverage) {
    link.awaits_snapshot = false;
  }
  if (adaptive_interval_ && publication.is_encoded())
    adaptive_interval_->on_diff(from, publication);
  // A neighbour may be `staleness` rounds ahead, both before and after it skips rounds. The other 6
  // places are for the rounds in flight, with their snapshots and averages.
  if (!link.offers.on_receive(publication) ||
      !link.queue.push(std::move(publication), 2 * staleness_ + 6)) {
    throw Violation{from, cat("sent round ", round, " out of turn")};
  }
  if (!services_.sides.is_released(from)) link.bar_received();
}

void GossipRounds::begin_step(const StepRequest& request) {
  RUMOR_ASSERT(!running());
  if (adaptive_interval_) adaptive_interval_->on_step(request.seconds);
  stage_ = Stage::kPublish;
  is_step_ = true;
}

void GossipRounds::restore(const Clock& clock) {
  clock_.progress = clock.progress;
  // The round must never fall. With a checkpoint from an earlier round, this peer keeps its round,
  // and treats the weights as if the user had written them.
  if (clock.round < clock_.round) return resync();
  clock_ = clock;
  resync_ = false;
  for (GossipLink& link : links_) {
    link.forget_sent();
    link.pending_snapshot = clock.unmixed ? PendingSnapshot::kMixable : PendingSnapshot::kPlain;
  }
}

// Drops the unmixed rounds. The neighbours have the same average, so the message only names it.
void GossipRounds::take_average(const Result& average) {
  clock_.unmixed = resync_ = false;
  average_ = {average.attempt.id(), average.payload[0]};
  for (GossipLink& link : links_) {
    link.forget_sent();
    if (link.state != LinkState::kPublishing) continue;
    link.awaits_average = average.attempt.view == services_.view.id;
    services_.outbox.push_back(
        {link.neighbour, Publication{.round = clock_.round,
                                     .collectives = services_.results.count(),
                                     .progress = clock_.progress,
                                     .kind = Kind::kAverage,
                                     .checksum = average_->id,
                                     .lineage = services_.sides.lineage().id}});
  }
}

Task GossipRounds::read_replica(Rank neighbour) {
  if (!keeps_replicas_) {
    services_.outcome.error =
        "gossip of whole weights, as on a time-varying graph, keeps no replicas.";
    return {};
  }
  GossipLink* link = links_.find(neighbour);
  if (link != nullptr && awaits(*link)) return {};
  if (const auto input = link != nullptr
                             ? links_.take_input(*link, last_round_to_apply(*link), average_)
                             : std::nullopt) {
    return make_task(
        [this, input, count = links_.replicas()] { return executor_.read_replica(count, *input); },
        [this](RoundOutput output) {
          report(output);
          services_.outcome.payload = std::move(output.payload);
        });
  }
  if (link == nullptr || !link->is_active() || !link->awaits_snapshot) {
    services_.outcome.error =
        cat("there is no replica of ", quote(services_.member_list().name(neighbour)),
            " in this round: the link to it has just changed.");
  }
  return {};
}

// If a neighbour has already completed this collective, its later rounds are no reason to run one:
// our own result is on its way.
std::optional<std::uint64_t> GossipRounds::wait_in_collective() {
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

Task GossipRounds::next_task(bool paused) {
  if (const std::size_t count = std::exchange(replicas_to_start_, 0); count > 0) {
    return make_task([this, count] { executor_.start_replicas(count); }, [] {});
  }
  if (services_.bootstrap.has_weights() && std::ranges::any_of(links_, &GossipLink::needs_snapshot))
    return send_snapshots();
  if (!running() || paused || (services_.sides.pauses() && !services_.last_round)) return {};
  return awaited().empty() ? run_round() : send_speculatively();
}

bool GossipRounds::is_current(const GossipLink& link) const {
  const auto& last = link.queue.last_received();
  return last && last->round + staleness_ >= clock_.round;
}

bool GossipRounds::awaits(const GossipLink& link) const {
  return link.state == LinkState::kPublishing &&
         (!is_current(link) || (link.awaits_average && !link.queue.has_average(average_->id)));
}

std::uint64_t GossipRounds::last_round_to_apply(const GossipLink& link) const {
  return staleness_ > 0 ? link.offers.last_round_to_apply() : clock_.round;
}

// What the replica holds, unless the neighbour may have published it on another side.
const Publication* GossipRounds::applied_from_own_side(const GossipLink& link) const {
  const auto& theirs = link.queue.applied();
  const bool is_trusted = theirs && theirs->lineage == services_.sides.lineage().id &&
                          !link.is_barred(*theirs) && services_.sides.is_released(link.neighbour);
  return is_trusted ? &*theirs : nullptr;
}

// Mix only if both peers used the same interval, or the mixing is not symmetric.
float GossipRounds::weight_of(const GossipLink& link, const RoundInput& input) const {
  const Publication& theirs = *link.queue.applied();
  const bool has_both = keeps_replicas_
                            ? link.sent.degree > 0
                            : !input.backlog.empty() && !input.backlog[0].payload.empty();
  const bool mixes =
      has_both && theirs.degree > 0 && theirs.slice() == Slice(clock_.round, vote_.interval);
  return mixes ? mixing_.weight(link.neighbour, link.sent, theirs) : 0;
}

// Call this once the link's replica has its input for this round.
void GossipRounds::mix_offers(GossipLink& link, RoundWork& work) {
  if (resync_) link.offers.withdraw();
  const Publication* theirs = applied_from_own_side(link);
  const std::optional<Offers::Pair> pair = link.offers.take_pair();
  if (stage_ == Stage::kPublish && link.offers.take_needs_copy()) {
    if (!link.offer_copy) link.offer_copy = links_.unused_replica();
    work.offer_copies.push_back(*link.offer_copy);
  }
  if (!pair || theirs == nullptr || !theirs->is_offer || theirs->round != pair->their_round ||
      theirs->degree == 0 || pair->ours.degree == 0)
    return;
  // The pairs go through the slices in turn, as rounds after the float steps do.
  const Slice slice = {options_.float_steps + 1 + pair->number,
                       std::max(pair->ours.vote.interval, theirs->vote.interval)};
  const float weight = kStaleDamping * mixing_.weight(link.neighbour, pair->ours, *theirs);
  work.stale_mixes.push_back(
      {slice, weight, *link.replica, pair->is_copied ? link.offer_copy : std::nullopt});
}

// A neighbour's last vote may belong to the epoch that ends, or already to the next. So the votes
// are counted before and after the change of epoch.
IntervalVote GossipRounds::vote_for(std::uint64_t round) {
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

// A plain snapshot has degree 0, so a new link takes no part in the snapshot's own round. The other
// neighbours have already been told the degree that sets the mixing weights of that round.
Task GossipRounds::send_snapshots() {
  const auto send_all = [this](const Bytes& flat) {
    for (GossipLink& link : links_) {
      if (!link.needs_snapshot()) continue;
      Publication snapshot = {.round = clock_.round,
                              .progress = clock_.progress,
                              .kind = Kind::kSnapshot,
                              .payload = {flat},
                              .vote = vote_};
      links_.describe_in(snapshot);
      if (link.pending_snapshot == PendingSnapshot::kPlain) snapshot.degree = 0;
      link.pending_snapshot = PendingSnapshot::kNone;
      link.state = LinkState::kPublishing;
      send(link, std::move(snapshot), false);
    }
  };
  return make_task([this] { return services_.executor.read_published(); }, send_all);
}

Task GossipRounds::send_speculatively() {
  const bool is_predictable =
      stage_ == Stage::kPublish && options_.overlap && staleness_ == 0 && keeps_replicas_ &&
      clock_.unmixed && !resync_ &&
      !(adaptive_interval_ && adaptive_interval_->may_change_in(clock_.round + 1));
  if (!is_predictable || speculated_round_ > clock_.round) return {};
  const auto work = plan_speculative_send(links_, {clock_.round, vote_.interval}, mixing_,
                                          services_.context.schedule);
  if (!work) return {};
  speculated_round_ = clock_.round + 1;
  const auto send_heads = [this, slice = *work->publish](const Payload& head) {
    for (GossipLink& link : links_) {
      if (head.empty() || link.state != LinkState::kPublishing) continue;
      services_.outbox.push_back({link.neighbour, link.heads.send_head(slice, head)});
    }
  };
  return make_task([this, work] { return executor_.predict_diff(*work); }, send_heads);
}

RoundWork GossipRounds::collect_inputs() {
  // Dropping a link here, and not when its Leave arrives, keeps timing out of the result.
  links_.drop_if([this](const GossipLink& link) { return link.has_left() && !is_current(link); });
  RoundWork work{.mix = {clock_.round, vote_.interval}};
  work.pulls = staleness_ == 0 && clock_.unmixed &&
               (stage_ == Stage::kMix || (options_.overlap && !resync_));
  for (GossipLink& link : links_) {
    link.awaits_average = false;
    std::optional<RoundInput> input = links_.take_input(link, last_round_to_apply(link), average_);
    if (staleness_ > 0) mix_offers(link, work);
    if (!input) continue;
    if (const Publication* theirs = applied_from_own_side(link)) {
      work.jumps.merge((staleness_ > 0 ? *link.queue.last_received() : *theirs).jumps);
      if (work.pulls) input->weight = weight_of(link, *input);
    }
    if (input->weight > 0 || staleness_ > 0 || (keeps_replicas_ && !input->backlog.empty()))
      work.inputs.push_back(std::move(*input));
  }
  // Whole weights may travel one way only, so the receiver takes the plain mean of what it has.
  for (RoundInput& input : work.inputs) {
    if (!keeps_replicas_) input.weight = 1 / static_cast<float>(1 + work.inputs.size());
  }
  average_.reset();
  work.replicas = links_.replicas();
  return work;
}

Task GossipRounds::run_round() {
  RoundWork work = collect_inputs();
  std::optional<Publication> next;
  if (stage_ == Stage::kPublish) {
    // With nobody to send to, a diff would only add quantization error.
    work.alone = work.inputs.empty() && std::ranges::none_of(links_, &GossipLink::is_in_rounds);
    work.snapshot = resync_ || work.alone;
    next = next_publication(work);
    work.publish = next->slice();
  }
  const auto finish = [this, next](RoundOutput output) {
    report(output);
    clock_.unmixed = false;
    stage_ = Stage::kIdle;
    if (next) publish(*next, std::move(output));
  };
  return make_task([this, work = std::move(work)] { return executor_.run(work); }, finish);
}

// The round skips ahead to the furthest neighbour's, and the progress to the slowest neighbour's.
Publication GossipRounds::next_publication(const RoundWork& work) {
  std::uint64_t round = clock_.round + 1;
  std::optional<std::uint64_t> slowest;
  for (const GossipLink& link : links_) {
    if (const auto& last = link.queue.last_received())
      round = std::max(round + staleness_, last->round) - staleness_;
    if (const Publication* applied = applied_from_own_side(link)) {
      // A neighbour that is ahead has taken steps that this peer is still to take.
      const std::uint64_t lead = applied->round - std::min(applied->round, clock_.round);
      slowest = std::min(slowest.value_or(kMaxCount),
                         applied->progress - std::min(applied->progress, lead));
    }
  }
  const Kind encoded = keeps_replicas_ ? Kind::kDiff : Kind::kWhole;
  Publication next = {
      .round = round,
      .progress = std::max(clock_.progress, slowest.value_or(0)) + (is_step_ ? 1 : 0),
      .kind = work.snapshot ? Kind::kSnapshot : encoded,
      .vote = vote_for(round)};
  links_.describe_in(next);
  return next;
}

void GossipRounds::report(const RoundOutput& output) {
  for (const Rank id : output.mismatched) {
    GossipLink* link = links_.find(id);
    if (link == nullptr || link->has_left()) {
      links_.close(id, false);
    } else {
      link->resync_replica(services_.outbox);
      services_.violations.push_back({id, "has other weights than our replica of it"});
    }
  }
  if (output.distances.empty()) return;
  // On a time-varying graph, one sample covers only one neighbour, so the others' values stay.
  std::erase_if(measures_.distances, [this](const auto& it) {
    return !services_.membership.links().contains(it.first);
  });
  for (const auto& [id, distance] : output.distances) measures_.distances[id] = distance;
}

void GossipRounds::publish(Publication publication, RoundOutput output) {
  publication.jumps = output.jumps;
  publication.checksum = output.checksum;
  publication.payload = std::move(output.payload);
  for (GossipLink& link : links_) {
    if (link.is_in_rounds()) send(link, publication, staleness_ > 0);
  }
  clock_ = {publication.round, publication.progress, true};
  vote_ = publication.vote;
  if (adaptive_interval_)
    measures_.interval = services_.context.schedule.interval_of(publication.slice());
  if (!options_.overlap) stage_ = Stage::kMix;
  resync_ = false;
}

void GossipRounds::send(GossipLink& link, Publication publication, bool may_offer) {
  publication.collectives = services_.results.count();
  publication.lineage = services_.sides.lineage().id;
  if (!services_.sides.is_released(link.neighbour)) publication.degree = 0;
  if (may_offer) link.offers.on_send(publication);
  links_.send(link, std::move(publication));
}

}  // namespace rumor
