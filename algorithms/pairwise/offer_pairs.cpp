#include "algorithms/pairwise/offer_pairs.h"

#include "algorithms/distance/consensus_distance.h"

namespace rumor {

void OfferPairs::exchange(const OfferPair& pair, const Payload& ours) {
  constexpr std::uint64_t kPullsPerSample = 7;
  const ExchangePlan plan = {.slice = pair.theirs.slice(),
                             .reference = pair.reference,
                             .ours = &ours,
                             .theirs = {.diff = &pair.theirs.payload, .ends = &pair.theirs.ends},
                             .weight = pair.weight,
                             .momentum_share = pair.momentum_share,
                             .rule_states = executor_.rule_states()};
  if (pair.weight > 0 && !pair.theirs.payload.empty() &&
      pulls_[pair.neighbour]++ % kPullsPerSample == 0)
    samples_[pair.neighbour] = plan;
  executor_.backend().exchange(plan);
}

std::map<Rank, double> OfferPairs::measure_distances() {
  std::map<Rank, double> distances;
  for (const auto& [neighbour, plan] : std::exchange(samples_, {})) {
    distances[neighbour] =
        distance_between_offers(context_.schedule, executor_.backend(), plan).relative(0);
  }
  return distances;
}

}  // namespace rumor
