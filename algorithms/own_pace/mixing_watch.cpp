#include "algorithms/own_pace/mixing_watch.h"

#include <fmt/format.h>

#include <utility>

namespace rumor {
namespace {

// An edge is overdue once it has taken this many times as many rounds as it should, and some time.
constexpr std::uint64_t kSlowdown = 8;
constexpr double kLeastSeconds = 5;

}  // namespace

void MixingWatch::on_exchange(bool has_mixed, std::size_t interval) {
  has_exchanged_ = true;
  if (has_mixed) swept_ += 1 / static_cast<double>(interval);
}

std::optional<std::string> MixingWatch::check(const Time& now, const Pace& pace) {
  if (std::exchange(has_exchanged_, false) || !sweep_began_) last_exchange_ = now;
  if (swept_ > 1 - 1e-9 || !sweep_began_) {
    has_recovered_ = !std::exchange(is_sweep_overdue_, false) && std::exchange(has_warned_, false);
    sweep_began_ = now;
    swept_ = 0;
  }
  const auto has_passed = [&](const Time& since, std::uint64_t rounds, double seconds) {
    return now.round >= since.round + kSlowdown * rounds && now.seconds >= since.seconds + seconds;
  };
  if (!has_passed(*sweep_began_, pace.interval * pace.matchings, kLeastSeconds) &&
      !has_passed(last_exchange_, pace.matchings, pace.failure_timeout)) {
    return std::nullopt;
  }
  is_sweep_overdue_ = true;
  if (std::exchange(has_warned_, true)) return std::nullopt;
  return fmt::format(
      "has not mixed all weights for {} steps ({:.0f} s), and should do so every {} steps, so the "
      "two models drift apart. The link was down, or the link or that peer is too slow for the "
      "interval of {}.",
      now.round - sweep_began_->round, now.seconds - sweep_began_->seconds,
      pace.interval * pace.matchings, pace.interval);
}

bool MixingWatch::take_has_recovered() { return std::exchange(has_recovered_, false); }

}  // namespace rumor
