#include "algorithms/gossip/gossip_rounds.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {

namespace {

// Pulls that arrive late can oscillate if their gain exceeds pi / 2, and a graph's gain is below 2.
constexpr float kStaleDamping = 0.75F;

}  // namespace

using Kind = Publication::Kind;
using PendingSnapshot = GossipLink::PendingSnapshot;

std::unique_ptr<SyncProtocol> make_gossip_rounds(Services& services) {
  return std::make_unique<GossipRounds>(services);
}

GossipRounds::GossipRounds(Services& services)
    : Rounds(services),
      keeps_replicas_(services.context.rule.keeps_replicas()),
      executor_(services.context, services.executor, services.jump_guard, services.self()) {}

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
  if (publication.kind == Kind::kDiff) {
    auto diff = link.heads.receive(from, std::move(publication), services_.context.schedule);
    if (!diff) return;
    publication = std::move(*diff);
  } else if (publication.kind != Kind::kAverage) {
    link.awaits_snapshot = false;
  }
  if (adaptive_interval_ && publication.is_encoded())
    adaptive_interval_->on_diff(from, publication);
  if (!link.offers.on_receive(publication))
    throw Violation{from, cat("sent round ", publication.round, " out of turn")};
  enqueue(link, std::move(publication));
}

void GossipRounds::receive(Rank from, const SnapshotPiece& piece) {
  if (!links_.find(from)->queue.add(piece, services_.context.flat_bytes()))
    throw Violation{from, "sent a piece of a snapshot out of turn"};
}

void GossipRounds::restore(const RestoreRequest& saved) {
  const Clock& clock = saved.clock;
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
    if (link.state != GossipLink::State::kPublishing) continue;
    link.snapshot = {};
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
    return make_task([this, input] { return executor_.read_replica(*input); },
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

Task GossipRounds::next_task(bool paused) {
  if (const std::size_t count = std::exchange(replicas_to_start_, 0); count > 0) {
    return make_task([this, count] { services_.executor.start_replicas(count); }, [] {});
  }
  if (services_.bootstrap.has_weights() && std::ranges::any_of(links_, &GossipLink::needs_snapshot))
    return send_snapshots();
  if (!wants_round(paused)) return {};
  return awaited().empty() ? run_round() : send_speculatively();
}

bool GossipRounds::awaits(const GossipLink& link) const {
  return link.state == GossipLink::State::kPublishing &&
         (!is_current(link) || (link.awaits_average && !link.queue.has_average(average_->id)));
}

std::uint64_t GossipRounds::last_round_to_apply(const GossipLink& link) const {
  return staleness_ > 0 ? link.offers.last_round_to_apply() : clock_.round;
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
      snapshot.is_spread = link.pending_snapshot == PendingSnapshot::kPlain &&
                           !link.is_in_rounds() && keeps_replicas_ &&
                           SpreadSnapshot::is_needed(services_.context);
      link.pending_snapshot = PendingSnapshot::kNone;
      link.state = GossipLink::State::kPublishing;
      send(link, std::move(snapshot), false);
    }
  };
  return make_task([this] { return services_.executor.read_published(); }, send_all);
}

Task GossipRounds::send_speculatively() {
  const bool is_predictable =
      stage_ == Stage::kPublish && options_.overlap && staleness_ == 0 && keeps_replicas_ &&
      clock_.unmixed && !resync_ && !is_idle_round() &&
      !(adaptive_interval_ && adaptive_interval_->may_change_in(clock_.round + 1));
  if (!is_predictable || speculated_round_ > clock_.round) return {};
  const auto work = plan_speculative_send(links_, {clock_.round, vote_.interval}, mixing_,
                                          services_.context.schedule);
  if (!work) return {};
  speculated_round_ = clock_.round + 1;
  const auto send_heads = [this, slice = *work->publish](const Payload& head) {
    for (GossipLink& link : links_) {
      if (head.empty() || link.state != GossipLink::State::kPublishing) continue;
      services_.outbox.push_back({link.neighbour, link.heads.send_head(slice, head)});
    }
  };
  return make_task([this, work] { return executor_.predict_diff(*work); }, send_heads);
}

RoundWork GossipRounds::collect_inputs() {
  drop_spent_links();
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
  return work;
}

Task GossipRounds::run_round() {
  RoundWork work = collect_inputs();
  std::optional<Publication> next;
  if (stage_ == Stage::kPublish) {
    // With nobody to send to, a diff would only add quantization error.
    work.alone = work.inputs.empty() && std::ranges::none_of(links_, &GossipLink::is_in_rounds);
    work.snapshot = resync_ || work.alone;
    const Kind encoded = keeps_replicas_ ? Kind::kDiff : Kind::kWhole;
    next = next_publication(work.snapshot ? Kind::kSnapshot : encoded);
    links_.describe_in(*next);
    work.publish = next->slice();
    work.is_idle = is_idle_round();
    if (work.is_idle) next->degree = 0;
  }
  work.step_end = step_end(next);
  const auto finish = [this, next, is_idle = work.is_idle](RoundOutput output) {
    report(output);
    clock_.unmixed = false;
    stage_ = Stage::kIdle;
    if (next) publish(*next, std::move(output));
    if (is_idle) clock_.unmixed = false;
  };
  return make_task([this, work = std::move(work)] { return executor_.run(work); }, finish);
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
  on_published(publication);
  resync_ = false;
}

void GossipRounds::send(GossipLink& link, Publication publication, bool may_offer) {
  stamp(link, publication);
  if (publication.kind != Kind::kDiff) {
    link.snapshot =
        SpreadSnapshot(publication.is_spread ? std::exchange(publication.payload, {})[0] : Bytes());
  } else if (!link.snapshot.is_sent()) {
    services_.outbox.push_back({link.neighbour, link.snapshot.take_piece(services_.context)});
    publication.degree = 0;
  }
  if (may_offer) link.offers.on_send(publication);
  links_.send(link, std::move(publication));
}

}  // namespace rumor
