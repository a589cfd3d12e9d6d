#include "algorithms/own_pace/own_pace.h"

#include <algorithm>
#include <set>
#include <utility>

#include "algorithms/pairwise/pair_link.h"
#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// A neighbour that is further behind than this is not waited for, when a jump needs its answer.
constexpr std::uint64_t kLongestLag = 32;

}  // namespace

OwnPace::OwnPace(Services& services)
    : services_(services),
      warm_up_turns_(
          static_cast<std::size_t>(turns_to_warm_up(services.context.options.compression))),
      pairing_(services.context, services.member_list()),
      executor_(services.context, services.executor, services.jump_guard, services.self()) {
  if (services.context.schedule.is_adaptive()) auto_interval_.emplace(services.context);
}

std::size_t OwnPace::longest_queue() const {
  std::size_t most = 0;
  for (const auto& [id, link] : links_)
    most = std::max({most, link.leader ? link.leader->in_flight() : 0,
                     link.follower ? link.follower->waiting() : 0});
  return most;
}

std::vector<Rank> OwnPace::neighbours() const {
  std::vector<Rank> ids;
  for (const auto& [id, link] : links_) {
    if (link.leader || link.follower) ids.push_back(id);
  }
  const Graph& graph = services_.context.topology.graph;
  std::ranges::sort(ids, {}, [&](Rank id) { return graph.neighbour_order(services_.self(), id); });
  return ids;
}

Clock OwnPace::clock_of_weights() const {
  if (!catch_up_.is_behind() || catch_up_.weights_round() == 0) return clock_;
  return {catch_up_.weights_round(), clock_.progress};
}

// This is an estimate. A peer that hears of a stop too late stops after its next step.
std::uint64_t OwnPace::max_lead() const {
  return lead() + (4 + lag()) * services_.member_list().reach();
}

// Peers load their checkpoints at different moments, so a lineage counts only once it is trained.
bool OwnPace::sees_other_lineage() const {
  return has_stepped_ && std::ranges::any_of(links_, [this](const auto& it) {
           const std::optional<Progress>& heard = it.second.progress.heard();
           return heard && heard->own_round > services_.sides.lineage().round &&
                  heard->lineage != services_.sides.lineage().id;
         });
}

SyncProtocol::ReplicaNeed OwnPace::replica_need() const {
  ReplicaNeed need;
  for (const auto& [id, link] : links_) {
    if (link.reference >= need.count) need = {link.reference + 1, id};
  }
  for (const OfferPair& pair : last_answers_) need.count = std::max(need.count, pair.reference + 1);
  return need;
}

void OwnPace::on_open(Rank neighbour) {
  // The replica of a link that has closed is in use until its last answers are applied.
  std::size_t replica = 0;
  while (
      std::ranges::any_of(links_, [&](const auto& it) { return it.second.reference == replica; }) ||
      std::ranges::count(last_answers_, replica, &OfferPair::reference) > 0)
    ++replica;
  PacedLink& link =
      links_[neighbour] = {++links_opened_, replica, services_.membership.is_unbroken()};
  if (auto_interval_) send_probe(services_.context, neighbour, services_.outbox);
  if (services_.bootstrap.has_weights()) start_link(neighbour, link, false);
}

// The follower has applied its half of each answer that has arrived, so this peer's half must
// follow.
void OwnPace::on_close(Rank neighbour, bool /*left*/) {
  if (links_.contains(neighbour)) {
    StepPlanner planner(services_, links_, pairing_, catch_up_, interval());
    planner.apply_answers(neighbour, clock_.round);
    std::ranges::move(planner.take_work().answered, std::back_inserter(last_answers_));
  }
  links_.erase(neighbour);
  measures_.distances.erase(neighbour);
  if (auto_interval_) auto_interval_->on_close(neighbour);
}

// A link may have been released, and its other end has so far ignored this peer's clock.
void OwnPace::on_new_view() {
  run_clock_.forgive_lag();
  for (auto& [id, link] : links_) link.progress.repeat();
  tell_all();
}

void OwnPace::start(const Tensors& from) {
  clock_ = {from.round, from.progress};
  run_clock_.reset(clock_);
  if (!from.founding) catch_up_.begin(from.round);
  for (auto& [id, link] : links_) {
    const bool is_founder =
        from.founding && link.opened_before_faults && services_.context.options.broadcasts();
    if (is_founder) founders_references_ = std::max(founders_references_, link.reference + 1);
    start_link(id, link, is_founder);
  }
  if (auto_interval_) measures_.interval = interval();
}

// Rounds only name slices here, so this peer's round may fall to that of its new side.
void OwnPace::adopt(const Tensors& from) {
  clock_ = {from.round, from.progress};
  run_clock_.reset(clock_);
  on_new_weights();
  catch_up_.begin(from.round);
}

void OwnPace::receive(Rank from, const Subscribe& /*subscribe*/) {
  links_.at(from).is_subscribed = true;
  tell(from, links_.at(from));
}

void OwnPace::receive(Rank from, Publication&& publication) {
  PacedLink& link = links_.at(from);
  const std::uint64_t round = publication.round;
  if (auto_interval_) auto_interval_->on_offer(from, publication);
  // The leader may have made this offer while it was on another side.
  if (link.follower && !services_.sides.is_released(from)) publication.degree = 0;
  const std::size_t its_interval = services_.context.schedule.interval_of(publication.slice());
  const bool is_in_turn =
      link.is_active() &&
      (link.leader ? link.leader->on_answer(std::move(publication), services_.membership.now())
                   : link.follower->on_offer(std::move(publication), its_interval));
  if (!is_in_turn) throw Violation{from, cat("sent round ", round, " out of turn")};
  // An answer also says that the offer has arrived. So only a follower that is slow to answer must
  // tell the leader that the link is not to blame.
  if (link.follower && link.follower->waiting() > 1) tell(from, link, true);
}

void OwnPace::receive(Rank from, const Probe& probe) {
  if (auto_interval_) auto_interval_->on_probe(from, probe);
}

void OwnPace::receive(Rank from, const Progress& news) {
  PacedLink& link = links_.at(from);
  if (!link.is_active() || !link.progress.receive(news) ||
      (link.leader && !link.leader->on_receipt(news.offers_received, services_.membership.now()))) {
    throw Violation{from, "sent its clock out of turn"};
  }
  if (auto_interval_) {
    auto_interval_->on_progress(from, news);
    if (link.leader) auto_interval_->on_round_trip(from, link.leader->round_trip());
  }
  if (news.is_released && news.lineage == services_.sides.lineage().id &&
      services_.sides.is_released(from)) {
    run_clock_.hear(news);
    catch_up_.on_clock();
    jumps_.merge(news.jumps);
  }
  tell_all();
}

void OwnPace::begin_step(const StepRequest& request) {
  RUMOR_ASSERT(!running());
  is_stepping_ = true;
  if (!auto_interval_) return;
  auto_interval_->on_step(request.seconds, std::max<std::uint64_t>(lead(), 1));
  if (!auto_interval_->wants_probe() || links_.empty()) return;
  const auto link =
      std::next(links_.begin(), static_cast<std::ptrdiff_t>(probes_++ % links_.size()));
  if (link->second.is_active()) send_probe(services_.context, link->first, services_.outbox);
}

// The momentum belongs to the weights that the user has replaced.
void OwnPace::resync() {
  on_new_weights();
  forgets_momentum_ = true;
}

// A checkpoint has no references, because the two ends of a link are seldom at the same exchange.
void OwnPace::restore(const RestoreRequest& saved) {
  clock_ = {std::max(clock_.round, saved.clock.round), saved.clock.progress};
  run_clock_.reset(clock_);
  on_new_weights();
}

void OwnPace::take_average(const Result& /*average*/) {
  catch_up_.end();
  last_answers_.clear();
}

Task OwnPace::read_replica(Rank /*neighbour*/) {
  services_.outcome.error = "pairwise gossip keeps no replicas.";
  return {};
}

// A leader reports only once it has applied all its answers. So when all peers have reported, no
// pull is half done, and the mean of their weights holds every step.
std::optional<std::uint64_t> OwnPace::wait_in_collective() {
  // This peer may have reached the end of the run, and the others must hear of its last step.
  for (auto& [id, link] : links_) link.progress.repeat_unless_known(run_clock_.furthest().progress);
  tell_all();
  if (services_.last_round) clock_.round = std::max(clock_.round, *services_.last_round);
  const bool has_offers_in_flight = std::ranges::any_of(
      links_, [](const auto& it) { return it.second.leader && it.second.leader->in_flight() > 0; });
  if (has_offers_in_flight || !last_answers_.empty() || is_exchanging_ || services_.last_round)
    return std::nullopt;
  return 0;
}

Task OwnPace::next_task(bool paused) {
  if (const std::size_t count = std::exchange(founders_references_, 0); count > 0) {
    return make_task([this, count] { services_.executor.start_replicas(count); }, [] {});
  }
  if (std::exchange(forgets_momentum_, false))
    return make_task([this] { services_.executor.write_memory([](auto /*zeros*/) {}); }, [] {});
  if (is_stepping_ && !paused && (!services_.sides.has_lost() || services_.last_round))
    return run(run_clock_.step(clock_, services_.last_round));
  const bool has_mail = !last_answers_.empty() || std::ranges::any_of(links_, [](const auto& it) {
    const PacedLink& link = it.second;
    return (link.leader && link.leader->has_answers()) ||
           (link.follower && link.follower->waiting() > 0);
  });
  return has_mail && (is_stepping_ || services_.collectives.gathering()) ? run(std::nullopt)
                                                                         : Task();
}

std::size_t OwnPace::interval() const {
  return auto_interval_ ? auto_interval_->interval(services_.member_list().tree())
                        : services_.context.schedule.interval();
}

// How many rounds the run is ahead of this peer.
std::uint64_t OwnPace::lead() const {
  return std::max(run_clock_.furthest().round, clock_.round) - clock_.round;
}

// How many rounds a neighbour may be behind this peer.
std::uint64_t OwnPace::lag() const {
  std::uint64_t most = 0;
  for (const auto& [id, link] : links_) {
    if (const std::optional<Progress>& heard = link.progress.heard())
      most = std::max(most, clock_.round - std::min(clock_.round, heard->own_round));
  }
  return std::min(most + 1, kLongestLag);
}

void OwnPace::start_link(Rank neighbour, PacedLink& link, bool is_founder) {
  if (services_.self() < neighbour) {
    link.leader.emplace(is_founder, warm_up_turns_);
  } else {
    link.follower.emplace(is_founder);
  }
  services_.outbox.push_back({neighbour, Subscribe{.snapshot = false}});
  tell(neighbour, link);
}

void OwnPace::on_new_weights() {
  has_stepped_ = false;
  last_answers_.clear();
  catch_up_.end();
  for (auto& [id, link] : links_) {
    if (link.leader) link.leader->restart();
    if (link.follower) link.follower->restart();
    link.watch = {};
  }
}

void OwnPace::tell(Rank neighbour, PacedLink& link, bool urgent) {
  if (!link.is_active()) return;
  Progress now = {.own_round = has_stepped_ ? clock_.round : 0,
                  .round = run_clock_.furthest().round,
                  .progress = run_clock_.furthest().progress,
                  .lineage = services_.sides.lineage().id,
                  .offers_received = link.follower ? link.follower->offers_received() : 0,
                  .is_released = services_.sides.is_released(neighbour)};
  if (auto_interval_) {
    const TreeNode& tree = services_.member_list().tree();
    now.interval = interval();
    if (neighbour == tree.parent) now.proposals = auto_interval_->proposals(tree);
  }
  if (auto message = link.progress.send(std::move(now), urgent))
    services_.outbox.push_back({neighbour, std::move(*message)});
}

void OwnPace::tell_all() {
  for (auto& [id, link] : links_) tell(id, link);
}

Task OwnPace::run(std::optional<Clock> step_to) {
  pairing_.follow_member_list();
  if (step_to) catch_up_.on_step(step_to->round, interval());
  // With nobody to catch up with, this peer's weights are the best that its side has.
  if (step_to && links_.empty()) catch_up_.end();
  StepPlanner planner(services_, links_, pairing_, catch_up_, interval());
  for (const auto& [id, link] : links_) planner.apply_answers(id, clock_.round);
  if (step_to) planner.serve_rounds(clock_, *step_to);
  planner.answer_offers(step_to.value_or(clock_).round);
  StepWork work = planner.take_work();
  std::ranges::move(std::exchange(last_answers_, {}), std::back_inserter(work.answered));
  if (step_to) {
    work.jumps = std::exchange(jumps_, {});
    work.lag = lag();
    if (!services_.last_round) work.step_end = step_to;
    if (auto_interval_) measures_.interval = interval();
  }
  if (!step_to) ++measures_.unclocked_rounds;
  is_exchanging_ = true;
  return make_task([this, work = std::move(work)] { return executor_.run(work); },
                   [this, step_to, last_link = links_opened_](const StepOutput& output) {
                     is_exchanging_ = false;
                     if (step_to) end_step(*step_to, output.jumps);
                     send(output, last_link);
                   });
}

// The clock travels ahead of an offer, so that the follower's slice takes its outer step first.
void OwnPace::send(const StepOutput& output, std::uint64_t last_link) {
  // A link may have closed, or been replaced, while the task ran.
  const auto is_open = [&](Rank id) {
    return links_.contains(id) && links_.at(id).number <= last_link;
  };
  for (const auto& [id, distance] : output.distances) {
    if (is_open(id)) measures_.distances[id] = distance;
  }
  for (auto& [id, link] : links_) {
    const bool has_offer = std::ranges::count(output.offers, id, &Outgoing::neighbour) > 0;
    tell(id, link, has_offer && link.progress.known_round() < clock_.round);
  }
  for (const Outgoing& offer : output.offers) {
    if (!is_open(offer.neighbour)) continue;
    links_.at(offer.neighbour).leader->on_sent(offer.message);
    services_.outbox.push_back({offer.neighbour, offer.message});
  }
  for (const Outgoing& answer : output.answers) {
    if (is_open(answer.neighbour)) services_.outbox.push_back({answer.neighbour, answer.message});
  }
  for (const Rank id : std::set(output.mismatched.begin(), output.mismatched.end())) {
    if (!is_open(id)) continue;
    links_.at(id).follower->restart();
    services_.violations.push_back({id, "has another reference than this peer"});
  }
}

void OwnPace::end_step(const Clock& clock, const JumpReport& jumps) {
  clock_ = clock;
  is_stepping_ = false;
  has_stepped_ = true;
  const MixingWatch::Pace pace = {interval(), pairing_.matchings(),
                                  services_.context.options.failure_timeout};
  for (auto& [id, link] : links_) {
    if (!link.is_active()) continue;
    link.progress.add_jumps(jumps);
    const auto name = [&, id = id] {
      return cat("the link to ", services_.member_list().describe(id), " ");
    };
    if (const auto warning = link.watch.check({clock.round, services_.membership.now()}, pace))
      services_.actions.warn(name() + *warning);
    if (link.watch.take_has_recovered())
      services_.actions.inform(name() + "mixes as it should again");
  }
}

}  // namespace rumor
