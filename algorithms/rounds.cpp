#include "algorithms/rounds.h"

#include <algorithm>

#include "core/invariant.h"
#include "core/text.h"

namespace rumor {

// After a broadcast, every replica is known. Peers that keep their own weights must publish them
// first, as round 0.
Rounds::Rounds(const std::vector<Rank>& neighbours, const Rules& rules)
    : overlap_(rules.overlap),
      stage_(rules.broadcast ? Stage::kIdle : Stage::kPublish),
      started_(rules.broadcast),
      snapshot_(!rules.broadcast) {
  for (const Rank neighbour : neighbours) links_.push_back({neighbour, started_ ? 1U : 0U});
}

void Rounds::begin() {
  RUMOR_ASSERT(!running());
  stage_ = Stage::kPublish;
}

std::optional<Task> Rounds::next_task() {
  if (!running() || !awaited().empty()) return std::nullopt;
  RoundTask task;
  if (stage_ == Stage::kPublish) {
    task.publish = started_ ? round_ + 1 : 0;
    // With nobody to send to, a diff would only add quantization error.
    task.alone = links_.empty();
    task.snapshot = snapshot_ || task.alone;
  }
  if (unmixed_ && !links_.empty()) {
    task.mix = round_;
    // Without overlap, a round is mixed after it is published. Only round 0 comes before.
    task.inputs = take_inputs(stage_ == Stage::kMix || (overlap_ && !snapshot_));
  }
  return task;
}

void Rounds::finish(TaskResult result, std::uint64_t collectives, Outbox& outbox) {
  if (stage_ == Stage::kMix) {
    unmixed_ = false;
    stage_ = Stage::kIdle;
    return;
  }
  if (started_) ++round_;
  degree_sent_ = std::ranges::count(links_, false, &Link::dropped);
  const Publication publication{round_,    collectives,  degree_sent_,
                                snapshot_, result.audit, std::move(result.payload)};
  for (const Link& link : links_) {
    if (!link.left) outbox.push_back({link.neighbour, publication});
  }
  stage_ = overlap_ || !started_ ? Stage::kIdle : Stage::kMix;
  started_ = unmixed_ = true;
  snapshot_ = false;
}

void Rounds::receive(Rank from, Publication publication) {
  Link& link = links_[index_of(from)];
  // A neighbour needs our round t to publish t + 1, which also bounds what can queue here.
  if (publication.round != link.next_round || publication.round > round_ + 1) {
    throw Violation{from, cat("sent round ", publication.round, " out of turn")};
  }
  if (publication.degree < 1 || publication.degree >= kMaxPeers) {
    throw Violation{from, cat("claims to have ", publication.degree, " neighbours")};
  }
  ++link.next_round;
  link.pending.push_back(std::move(publication));
}

void Rounds::on_leave(Rank from) { links_[index_of(from)].left = true; }

bool Rounds::is_behind(std::uint64_t collectives) const {
  return std::ranges::any_of(links_, [&](const Link& link) {
    return !link.pending.empty() && link.pending.back().round > round_ &&
           link.pending.back().collectives <= collectives;
  });
}

std::vector<Rank> Rounds::awaited() const {
  std::vector<Rank> ranks;
  for (const Link& link : links_) {
    if (awaits(link)) ranks.push_back(link.neighbour);
  }
  return ranks;
}

void Rounds::reset() {
  for (Link& link : links_) {
    if (has_current(link)) link.pending.pop_front();
  }
  unmixed_ = snapshot_ = false;
}

std::optional<Task> Rounds::read_replica(Rank neighbour) const {
  const std::size_t index = index_of(neighbour);
  const Link& link = links_[index];
  if (awaits(link)) return std::nullopt;
  ReadReplicaTask task{neighbour, index, std::nullopt};
  if (has_current(link)) task.pending = link.pending.front();
  return task;
}

std::size_t Rounds::index_of(Rank neighbour) const {
  const auto link = std::ranges::find(links_, neighbour, &Link::neighbour);
  RUMOR_ASSERT(link != links_.end());
  return link - links_.begin();
}

bool Rounds::has_current(const Link& link) const {
  return unmixed_ && !link.pending.empty() && link.pending.front().round == round_;
}

bool Rounds::awaits(const Link& link) const { return unmixed_ && !link.left && !has_current(link); }

std::vector<NeighbourRound> Rounds::take_inputs(bool pull) {
  std::vector<NeighbourRound> inputs;
  for (std::size_t index = 0; index < links_.size(); ++index) {
    Link& link = links_[index];
    // Dropping a link here, and not when its Leave arrives, keeps timing out of the result.
    link.dropped = !has_current(link);
    if (link.dropped) continue;
    Publication& publication = link.pending.front();
    const float weight = pull ? mixing_weight<float>(degree_sent_, publication.degree) : 0;
    inputs.push_back({link.neighbour, index, weight, std::move(publication)});
    link.pending.pop_front();
  }
  return inputs;
}

}  // namespace rumor
