#include "algorithms/pairwise/momentum_share.h"

#include <array>

#include "core/codec/builtin/formulas.h"

namespace rumor {
namespace {

constexpr std::array kShares = {1.0, 0.75, 0.5, 0.25, 0.125, 0.0};
// One number for each of the shares. All are tried at once, on the same noise.
using Trials = std::array<double, kShares.size()>;

// Adds up the squared distances of the peers from their mean, over all turns.
void add_disagreement(std::span<const Matching> matchings, const OuterStep& step,
                      std::uint32_t seed, Trials& sums) {
  // An oscillation that grows slowly shows only after many times the momentum's own memory.
  const auto turns = static_cast<std::uint32_t>(std::clamp(30 / (1.0 - step.decay), 300.0, 3000.0));
  const std::size_t size = matchings[0].size();
  std::vector<Trials> weights(size);
  std::vector<Trials> momenta(size);
  std::vector<double> noise(size);
  for (std::uint32_t turn = 0; turn < turns; ++turn) {
    double mean = 0;
    for (Rank rank = 0; rank < size; ++rank) {
      noise[rank] = draw_uniform(draw(seed, turn), static_cast<std::uint32_t>(rank));
      mean += noise[rank] / static_cast<double>(size);
    }
    // The noise has a mean of zero, so the peers' mean stays at zero.
    for (Rank rank = 0; rank < size; ++rank) {
      const double progress = noise[rank] - mean;
      for (std::size_t i = 0; i < kShares.size(); ++i) {
        weights[rank][i] +=
            (1 + step.progress_gain) * progress + step.momentum_gain * momenta[rank][i];
        momenta[rank][i] = step.decay * momenta[rank][i] + progress;
      }
    }
    for (Rank rank = 0; rank < size; ++rank) {
      const Rank partner = matchings[turn % matchings.size()][rank];
      for (std::size_t i = 0; i < kShares.size(); ++i) {
        const double pull = partner > rank ? (weights[partner][i] - weights[rank][i]) / 2 : 0;
        weights[rank][i] += pull;
        weights[partner][i] -= pull;
        momenta[rank][i] += kShares[i] * pull;
        momenta[partner][i] -= kShares[i] * pull;
        sums[i] += weights[rank][i] * weights[rank][i];
      }
    }
  }
}

}  // namespace

float choose_momentum_share(std::span<const Matching> matchings, const OuterStep& step) {
  constexpr std::size_t kLeastSamples = 16;
  if (step.momentum_gain == 0 || matchings.size() == 1) return 1;
  Trials sums{};
  for (std::uint32_t seed = 0; seed * matchings[0].size() < kLeastSamples; ++seed)
    add_disagreement(matchings, step, seed, sums);
  // A trial that has overflowed holds Inf or NaN, and loses every comparison. A share of 0 is
  // always stable.
  std::size_t best = kShares.size() - 1;
  for (std::size_t i = 0; i < kShares.size(); ++i) {
    if (sums[i] < sums[best]) best = i;
  }
  return static_cast<float>(kShares[best]);
}

}  // namespace rumor
