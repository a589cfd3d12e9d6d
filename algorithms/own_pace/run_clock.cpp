#include "algorithms/own_pace/run_clock.h"

#include <algorithm>
#include <utility>

namespace rumor {
namespace {

constexpr std::uint64_t kMostUnacknowledged = 8;
constexpr std::uint64_t kRoundsPerMessage = 4;
// If the fastest peer pauses, the progress stands still for at most this many of the others' steps.
constexpr std::uint64_t kMostStepsBehind = 100;

}  // namespace

void RunClock::hear(const Progress& news) {
  furthest_.round = std::max(furthest_.round, news.round);
  if (news.progress <= furthest_.progress) return;
  lag_ = std::min(lag_ + news.progress - furthest_.progress, kMostStepsBehind);
  furthest_.progress = news.progress;
}

void RunClock::reset(const Clock& own) {
  furthest_ = own;
  lag_ = 0;
}

Clock RunClock::step(const Clock& own, std::optional<std::uint64_t> last_round) {
  const std::uint64_t round =
      std::max(own.round + 1, std::min(furthest_.round, last_round.value_or(kMaxCount)));
  furthest_.round = std::max(furthest_.round, round);
  lag_ > 0 ? --lag_ : ++furthest_.progress;
  return {round, furthest_.progress};
}

bool ProgressChannel::receive(const Progress& news) {
  if (news.acknowledged > sent_) return false;
  heard_ = news;
  ++received_;
  return true;
}

std::optional<Progress> ProgressChannel::send(Progress now, bool urgent) {
  const bool has_room = sent_ - (heard_ ? heard_->acknowledged : 0) < kMostUnacknowledged;
  const bool owes_acknowledgement = received_ - told_.acknowledged >= kMostUnacknowledged / 2;
  if (!urgent && !owes_acknowledgement && !(has_room && (must_repeat_ || has_news(now))))
    return std::nullopt;
  now.jumps = std::exchange(jumps_, {});
  now.acknowledged = received_;
  must_repeat_ = false;
  ++sent_;
  return told_ = std::move(now);
}

// Peers of equal speed are often one round apart, and each message costs both ends some time. So a
// neighbour that keeps up hears of only some steps.
bool ProgressChannel::has_news(const Progress& now) const {
  const bool has_stepped = told_.own_round == 0
                               ? now.own_round > 0
                               : now.own_round - told_.own_round >= kRoundsPerMessage;
  return has_stepped || now.round >= known_round() + 2 || now.progress >= known_progress() + 2 ||
         jumps_.withheld > 0 || jumps_.change > 0 || now.lineage != told_.lineage ||
         now.is_released != told_.is_released || now.interval != told_.interval ||
         now.proposals != told_.proposals;
}

std::uint64_t ProgressChannel::known_progress() const {
  return std::max(told_.progress, heard_ ? heard_->progress : 0);
}

std::uint64_t ProgressChannel::known_round() const {
  return std::max(told_.round, heard_ ? heard_->round : 0);
}

}  // namespace rumor
