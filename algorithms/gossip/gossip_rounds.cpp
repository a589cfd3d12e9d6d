#include "algorithms/gossip/gossip_rounds.h"

#include <algorithm>
#include <utility>

#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

using Kind = Publication::Kind;

GossipRounds::GossipRounds(Rank self, const Graph& graph, const ValidatedOptions& options)
    : self_(self),
      size_(graph.size()),
      mixing_(self, graph, options),
      gossips_(!options.reduces()),
      overlap_(options.overlap || !gossips_),
      broadcast_(options.broadcast),
      staleness_(options.staleness) {
  if (options.interval > 0) return;
  // No two peers are further apart than by way of the first.
  const std::size_t hops = std::min(2 * graph.depth(), size_ - 1);
  word_ = pace_.emplace((staleness_ + 1) * hops + 3).vote();
}

std::vector<Rank> GossipRounds::neighbours() const {
  std::vector<Rank> ids;
  for (const Link& link : links_) {
    if (gossips_ ? link.publishing : !link.left) ids.push_back(link.neighbour);
  }
  return ids;
}

std::vector<Rank> GossipRounds::awaited() const {
  std::vector<Rank> ids;
  for (const Link& link : links_) {
    if (awaits(link)) ids.push_back(link.neighbour);
  }
  return ids;
}

std::size_t GossipRounds::queued() const {
  std::size_t count = 0;
  for (const Link& link : links_) count += link.inflow.pending().size();
  return count;
}

void GossipRounds::on_open(Rank neighbour, bool initial, Outbox& outbox) {
  on_close(neighbour, false);
  const auto order = [this](Rank id) {
    return std::max(id, self_) < size_ ? (self_ + size_ - id) % size_ : id;
  };
  const auto place = std::ranges::find_if(
      links_, [&](const Link& link) { return order(link.neighbour) > order(neighbour); });
  links_.insert(place, {neighbour, initial})->mending = true;
  if (started_) outbox.push_back({neighbour, Subscribe{}});
}

void GossipRounds::on_close(Rank neighbour, bool left) {
  Link* link = find(neighbour);
  if (link != nullptr && left && (link->publishing || link->initial)) {
    link->left = true;
  } else {
    std::erase_if(links_, [&](const Link& it) { return it.neighbour == neighbour; });
  }
}

void GossipRounds::on_new_view() {
  for (Link& link : links_) link.marker_due = false;
}

std::size_t GossipRounds::initial_links() const {
  return keeps_replicas() ? std::ranges::count(links_, true, &Link::initial) : 0;
}

// Founders wait for each other from the first round on, so that no result depends on timing. After
// a broadcast, every replica is known. Peers that keep their own weights publish them as round 0.
void GossipRounds::start(const Tensors& from, Outbox& outbox) {
  started_ = true;
  pristine_ = from.round == 0;
  clock_ = {from.round, from.progress, from.founding && !broadcast_};
  std::size_t replica = 0;
  for (Link& link : links_) {
    const bool founder = gossips_ && from.founding && link.initial;
    if (!link.left) outbox.push_back({link.neighbour, Subscribe{!founder}});
    if (!founder) continue;
    if (!broadcast_) {
      link.debt = Debt::kMixable;
    } else {
      // A neighbour that has come by other weights has asked for a snapshot already.
      if (!link.asked) link.debt = Debt::kNone;
      link.publishing = true;
      link.mending = false;
      link.replica = replica++;
      link.inflow.assume_start();
    }
    link.subscribed = true;
  }
}

void GossipRounds::receive(Rank from, const Subscribe& subscribe) {
  Link& link = *find(from);
  link.subscribed = true;
  link.asked = link.asked || subscribe.snapshot;
  if (subscribe.snapshot && link.debt == Debt::kNone) link.debt = Debt::kPlain;
}

void GossipRounds::receive(Rank from, Publication publication) {
  Link& link = *find(from);
  const std::uint64_t round = publication.round;
  if (publication.kind == (mixing_.rotates() ? Kind::kDiff : Kind::kWhole)) {
    throw Violation{from, cat("sent round ", round, " as for another graph")};
  }
  if (publication.kind != Kind::kDiff && publication.kind != Kind::kAverage) link.mending = false;
  const bool encoded = publication.kind == Kind::kDiff ||
                       (publication.kind == Kind::kWhole && !publication.payload.empty());
  if (pace_ && encoded) pace_->on_diff(from, publication);
  // It may be ahead by its staleness on either side of a skip, and each may be marked.
  if (!link.inflow.push(std::move(publication), 2 * staleness_ + 6)) {
    throw Violation{from, cat("sent round ", round, " out of turn")};
  }
}

void GossipRounds::note_step(double seconds) {
  if (pace_) pace_->on_step(seconds);
}

void GossipRounds::begin(bool step) {
  RUMOR_ASSERT(!running());
  stage_ = Stage::kPublish;
  stepping_ = step;
}

void GossipRounds::restore(const Clock& clock) {
  pristine_ = false;
  clock_.progress = clock.progress;
  if (clock.round < clock_.round) return resync();
  clock_ = clock;
  resumed_ = true;
  resync_ = false;
  for (Link& link : links_) link.debt = clock.unmixed ? Debt::kMixable : Debt::kPlain;
}

void GossipRounds::skip_to(std::uint64_t round, std::uint64_t progress) {
  clock_.round = std::max(clock_.round, round);
  clock_.progress = std::max(clock_.progress, progress);
}

void GossipRounds::adopt(KnownAverage average, bool all_follow, std::uint64_t collectives,
                         Outbox& outbox) {
  clock_.unmixed = resync_ = false;
  for (Link& link : links_) {
    link.sent = {};
    if (!link.publishing || link.left) continue;
    link.marker_due = all_follow;
    outbox.push_back({link.neighbour, Publication{clock_.round, collectives, clock_.progress, 0,
                                                  Kind::kAverage, average.id}});
  }
  average_ = std::move(average);
}

bool GossipRounds::is_behind(std::uint64_t collectives) const {
  return std::ranges::any_of(links_, [&](const Link& link) {
    const auto& heard = link.inflow.heard();
    return !link.left && heard && heard->round > clock_.round && heard->collectives <= collectives;
  });
}

bool GossipRounds::owes_snapshot() const {
  return gossips_ && started_ && std::ranges::any_of(links_, [](const Link& link) {
           return link.subscribed && !link.left && link.debt != Debt::kNone;
         });
}

std::optional<Task> GossipRounds::next_task(Outbox& outbox) {
  if (owes_snapshot()) {
    work_ = Work::kSnapshot;
    return SnapshotTask{};
  }
  if (!running()) return std::nullopt;
  // The others have resumed from checkpoints, and this peer's untrained weights must not reach
  // them.
  if (const Publication* resumed = find_resumed()) {
    restore({resumed->round, resumed->progress, false});
    return FollowTask{resumed->payload[0]};
  }
  if (!awaited().empty()) return std::nullopt;
  work_ = Work::kRound;
  return plan_round(outbox);
}

std::optional<RoundTask> GossipRounds::predict_diff() const {
  if (stage_ != Stage::kPublish || !overlap_ || staleness_ > 0 || resync_ || !clock_.unmixed) {
    return std::nullopt;
  }
  if (mixing_.rotates() || (pace_ && pace_->may_change_in(clock_.round + 1))) return std::nullopt;
  RoundTask task{.mix = {clock_.round, word_.interval},
                 .publish = Slice(clock_.round + 1, word_.interval)};
  for (const Link& link : links_) {
    const auto& applied = link.inflow.applied();
    if (!link.publishing || link.left || link.debt != Debt::kNone || link.sent.degree == 0 ||
        !link.replica || !applied || applied->round + 1 != clock_.round || applied->degree == 0) {
      return std::nullopt;
    }
    task.inputs.push_back(
        {link.neighbour, *link.replica, mixing_.weight(link.neighbour, link.sent, *applied)});
    if (link.inflow.pending().empty()) continue;
    const Publication& next = link.inflow.pending().front();
    if (next.kind != Kind::kDiff || next.slice() != task.mix) return std::nullopt;
    task.inputs.back().backlog = {next};
  }
  return task;
}

std::optional<Task> GossipRounds::read_replica(Rank neighbour, Outbox& outbox) {
  Link* link = find(neighbour);
  if (link == nullptr || awaits(*link)) return std::nullopt;
  std::optional<NeighbourRound> input = take_input(*link, outbox);
  if (!input) return std::nullopt;
  return ReadReplicaTask{replicas(), std::move(*input)};
}

bool GossipRounds::expects_replica(Rank neighbour) {
  const Link* link = find(neighbour);
  return gossips_ && link != nullptr && !link->left && link->subscribed &&
         (awaits(*link) || link->mending);
}

void GossipRounds::finish(TaskResult result, std::uint64_t collectives, Outbox& outbox) {
  const Work work = std::exchange(work_, Work::kNone);
  if (work == Work::kSnapshot) return pay_snapshots(result.payload, collectives, outbox);
  if (work == Work::kNone) return;
  if (stage_ == Stage::kPublish) return publish(std::move(result), collectives, outbox);
  clock_.unmixed = false;
  stage_ = Stage::kIdle;
}

void GossipRounds::mend(Rank neighbour, Outbox& outbox) {
  Link* link = find(neighbour);
  if (link == nullptr) return;
  link->inflow.invalidate();
  if (!std::exchange(link->mending, true)) outbox.push_back({neighbour, Subscribe{}});
}

GossipRounds::Link* GossipRounds::find(Rank neighbour) {
  const auto link = std::ranges::find(links_, neighbour, &Link::neighbour);
  return link == links_.end() ? nullptr : &*link;
}

bool GossipRounds::is_current(const Link& link) const {
  return link.inflow.heard() && link.inflow.heard()->round + staleness_ >= clock_.round;
}

bool GossipRounds::awaits(const Link& link) const {
  if (!link.publishing || link.left) return false;
  return !is_current(link) || (link.marker_due && !link.inflow.has_marked(average_->id));
}

std::size_t GossipRounds::degree() const {
  return std::ranges::count_if(links_, [](const Link& link) { return link.subscribed; });
}

std::size_t GossipRounds::replicas() const {
  std::size_t count = 0;
  for (const Link& link : links_) count = std::max(count, link.replica ? *link.replica + 1 : 0);
  return keeps_replicas() ? count : 0;
}

bool GossipRounds::has_extra_links() const {
  return std::ranges::any_of(links_, [this](const Link& link) {
    return link.subscribed && mixing_.is_extra_link(link.neighbour);
  });
}

// With other blocks than ours, its end could not mix what we do.
bool GossipRounds::is_mixable(const Link& link, const NeighbourRound& input) const {
  const Publication& theirs = *link.inflow.applied();
  if (theirs.degree == 0 || theirs.vote.interval != word_.interval ||
      theirs.round + staleness_ < clock_.round) {
    return false;
  }
  if (!mixing_.rotates()) return link.sent.degree > 0;
  return !input.backlog.empty() && !input.backlog[0].payload.empty();
}

// In a rotation, a neighbour whose turn it is not needs our weights only if they are a
// checkpoint's.
void GossipRounds::send(Link& link, Publication publication, Outbox& outbox) const {
  if (!mixing_.sends_to(link.neighbour, publication.slice())) publication.degree = 0;
  if (mixing_.rotates() && publication.degree == 0 && publication.kind != Kind::kResumed) {
    publication.kind = Kind::kWhole;
    publication.payload.clear();
  }
  link.sent = {.degree = publication.degree, .has_extra_links = publication.has_extra_links};
  if (!link.left) outbox.push_back({link.neighbour, std::move(publication)});
}

std::optional<NeighbourRound> GossipRounds::take_input(Link& link, Outbox& outbox) {
  const std::size_t waiting = link.inflow.pending().size();
  std::vector<Publication> backlog = link.inflow.take(clock_.round, average_);
  if (!link.inflow.applied()) {
    if (link.inflow.pending().size() < waiting) mend(link.neighbour, outbox);
    return std::nullopt;
  }
  for (std::size_t replica = 0; !link.replica; ++replica) {
    if (std::ranges::count(links_, std::optional(replica), &Link::replica) == 0)
      link.replica = replica;
  }
  return NeighbourRound{link.neighbour, *link.replica, 0, std::move(backlog)};
}

const Publication* GossipRounds::find_resumed() const {
  if (!pristine_) return nullptr;
  for (const Link& link : links_) {
    for (const Publication& it : link.inflow.pending()) {
      if (it.kind == Kind::kResumed && it.round > clock_.round) return &it;
    }
  }
  return nullptr;
}

// A neighbour's last word may be of the epoch that ends, or already of the next.
IntervalVote GossipRounds::pace_for(std::uint64_t round) {
  if (!pace_) return {};
  const auto hear_all = [this] {
    for (const Link& link : links_) {
      if (link.inflow.applied()) pace_->hear(*link.inflow.applied());
      if (link.inflow.heard()) pace_->hear(*link.inflow.heard());
    }
  };
  hear_all();
  pace_->enter(round);
  hear_all();
  return pace_->vote();
}

RoundTask GossipRounds::plan_round(Outbox& outbox) {
  // Dropping a link here, and not when its Leave arrives, keeps timing out of the result.
  std::erase_if(links_, [this](const Link& link) { return link.left && !is_current(link); });

  // Without overlap, a round is mixed after it is published. Only round 0 comes before.
  const bool pull = clock_.unmixed && (stage_ == Stage::kMix || (overlap_ && !resync_));
  RoundTask task{
      .mix = {clock_.round, word_.interval}, .whole = mixing_.rotates(), .gain = mixing_.gain()};
  std::optional<std::uint64_t> slowest;
  std::uint64_t next = clock_.round + 1;
  for (Link& link : links_) {
    link.marker_due = false;
    if (const auto& heard = link.inflow.heard()) {
      next = std::max(next + staleness_, heard->round) - staleness_;
    }
    std::optional<NeighbourRound> input = take_input(link, outbox);
    if (!input) continue;
    const Publication& theirs = *link.inflow.applied();
    slowest = std::min(slowest.value_or(theirs.progress), theirs.progress);
    if (pull && is_mixable(link, *input)) {
      input->weight = mixing_.weight(link.neighbour, link.sent, theirs);
    }
    if (input->weight > 0 || (!task.whole && !input->backlog.empty())) {
      task.inputs.push_back(std::move(*input));
    }
  }
  for (NeighbourRound& input : task.inputs) {
    if (task.whole) input.weight = 1 / static_cast<float>(1 + task.inputs.size());
  }
  average_.reset();
  task.replicas = replicas();
  if (stage_ == Stage::kMix) return task;

  // With nobody to send to, a diff would only add quantization error.
  task.alone = std::ranges::none_of(links_, &Link::publishing) && task.inputs.empty();
  task.snapshot = resync_ || task.alone;
  draft_ = {.round = next,
            .progress = std::max(clock_.progress, slowest.value_or(0)) + (stepping_ ? 1 : 0),
            .degree = degree(),
            .kind = task.snapshot ? Kind::kSnapshot
                    : task.whole  ? Kind::kWhole
                                  : Kind::kDiff,
            .vote = pace_for(next),
            .has_extra_links = has_extra_links()};
  task.publish = draft_.slice();
  return task;
}

void GossipRounds::publish(TaskResult result, std::uint64_t collectives, Outbox& outbox) {
  Publication publication = draft_;
  publication.collectives = collectives;
  publication.checksum = result.checksum;
  publication.payload = std::move(result.payload);
  for (Link& link : links_) {
    if (link.publishing) send(link, publication, outbox);
  }
  clock_ = {publication.round, publication.progress, true};
  word_ = publication.vote;
  stage_ = overlap_ ? Stage::kIdle : Stage::kMix;
  resync_ = resumed_ = false;
}

// A new link takes no part in the round that its snapshot is stamped with: the weights of that
// round are already spoken for.
void GossipRounds::pay_snapshots(const Payload& flat, std::uint64_t collectives, Outbox& outbox) {
  for (Link& link : links_) {
    if (!link.subscribed || link.left || link.debt == Debt::kNone) continue;
    const bool mixable = std::exchange(link.debt, Debt::kNone) == Debt::kMixable;
    link.publishing = true;
    send(link,
         {.round = clock_.round,
          .collectives = collectives,
          .progress = clock_.progress,
          .degree = mixable ? degree() : 0,
          .kind = resumed_ ? Kind::kResumed : Kind::kSnapshot,
          .payload = flat,
          .vote = word_,
          .has_extra_links = has_extra_links()},
         outbox);
  }
}

}  // namespace rumor
