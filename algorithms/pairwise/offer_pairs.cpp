#include "algorithms/pairwise/offer_pairs.h"

#include "algorithms/distance/consensus_distance.h"

namespace rumor {

void OfferPairs::exchange(const OfferPair& pair, std::map<Rank, double>& distances) {
  constexpr std::uint64_t kPullsPerSample = 7;
  const ExchangePlan plan = {.slice = pair.theirs.slice(),
                             .reference = pair.reference,
                             .ours = &pair.ours,
                             .theirs = {.diff = &pair.theirs.payload, .ends = &pair.theirs.ends},
                             .weight = pair.weight,
                             .momentum_share = pair.momentum_share,
                             .rule_states = executor_.rule_states()};
  if (pair.weight > 0 && !pair.ours.empty() && pulls_[pair.neighbour]++ % kPullsPerSample == 0) {
    distances[pair.neighbour] =
        distance_between_offers(context_.schedule, executor_.backend(), plan).relative(0);
  }
  executor_.backend().exchange(plan);
}

}  // namespace rumor
