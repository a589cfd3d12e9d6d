#include "algorithms/pairwise/outer_schedule.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace rumor {
namespace {

constexpr std::size_t kLeastPeriod = 16;
constexpr double kDefaultMomentum = 0.9;
// Early in a run, the weights change direction faster than a large momentum can follow. So the
// default momentum rises from 0 over this many periods.
constexpr double kRampPeriods = 45;

}  // namespace

// Nesterov's step is  m = mu * m + progress;  x = p + rate * (progress + mu * m). In terms of the
// old m, the progress has the gain rate * (1 + mu), and the momentum has the gain rate * mu^2.
OuterStep outer_step(const Options& options, std::size_t interval, std::size_t peers,
                     std::uint64_t progress) {
  const auto period = static_cast<double>(std::max(interval, kLeastPeriod));
  double mu = options.outer_momentum.value_or(kDefaultMomentum);
  std::optional<double> chosen_rate = options.outer_lr;
  if (!options.outer_momentum && !options.outer_lr) {
    mu *= std::min(1.0, static_cast<double>(progress) / period / kRampPeriods);
    // The step multiplies steady progress by rate / (1 - mu). By the linear scaling rule (Goyal et
    // al., 2017), the batches of n peers allow steps up to n times as long as one peer's.
    const double highest_rate = static_cast<double>(peers) * (1 - mu);
    if (highest_rate < 1 / (1 + mu)) chosen_rate = highest_rate;
  }
  const double rate = chosen_rate.value_or(1 / (1 + mu));
  const double decay = std::pow(mu, static_cast<double>(interval) / period);
  return {.progress_gain = chosen_rate ? static_cast<float>(rate * (1 + mu) - 1) : 0,
          .momentum_gain = static_cast<float>(rate * mu * mu * (1 - decay) / (1 - mu)),
          .decay = static_cast<float>(decay)};
}

OuterStep repeated(const OuterStep& step, std::uint64_t turns) {
  if (turns == 1) return step;
  const double decay = std::pow(static_cast<double>(step.decay), static_cast<double>(turns));
  return {.progress_gain = step.progress_gain,
          .momentum_gain = static_cast<float>(step.momentum_gain * (1 - decay) / (1 - step.decay)),
          .decay = static_cast<float>(decay)};
}

}  // namespace rumor
