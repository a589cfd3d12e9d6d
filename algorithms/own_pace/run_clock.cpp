#include "algorithms/own_pace/run_clock.h"

#include <algorithm>
#include <utility>

namespace rumor {
namespace {

constexpr std::uint64_t kMostUnacknowledged = 8;
constexpr std::uint64_t kRoundsPerMessage = 4;

}  // namespace

void RunClock::raise_to(const Clock& clock) {
  furthest_ = {std::max(furthest_.round, clock.round),
               std::max(furthest_.progress, clock.progress)};
}

Clock RunClock::after_step(const Clock& own, std::optional<std::uint64_t> last_round) const {
  const std::uint64_t round = std::max(own.round + 1, furthest_.round);
  return {std::max(own.round + 1, std::min(round, last_round.value_or(round))),
          std::max(own.progress + 1, furthest_.progress)};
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
  return has_stepped || now.round >= known_round() + 2 || jumps_.withheld > 0 ||
         jumps_.change > 0 || now.lineage != told_.lineage ||
         now.is_released != told_.is_released || now.interval != told_.interval ||
         now.proposals != told_.proposals;
}

std::uint64_t ProgressChannel::known_round() const {
  return std::max(told_.round, heard_ ? heard_->round : 0);
}

}  // namespace rumor
