#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/backend/backend.h"

namespace rumor {

/// How far a peer's published weights are from its neighbours', as sums of squares over a sample.
struct ConsensusDistance {
  double weights = 0;            ///< The sum for the weights themselves.
  std::vector<double> inputs{};  ///< The sum for their differences from each neighbour's.

  /// The distance from that input, relative to the size of the weights.
  double relative(std::size_t input) const;
};

ConsensusDistance distance_to_replicas(const Schedule& schedule, Backend& backend,
                                       std::span<const MixInput> inputs);
/// For a rule without replicas: compares with the weights that `plan` is about to mix.
ConsensusDistance distance_to_sent_weights(const Schedule& schedule, Backend& backend,
                                           const RoundPlan& plan);

/// For pairwise gossip: the distance between the two offers that `plan` is about to exchange.
ConsensusDistance distance_between_offers(const Schedule& schedule, Backend& backend,
                                          const ExchangePlan& plan);

/// Notices when peers diverge from each other.
///
/// Peers always differ somewhat, and may start far apart. So it warns only when they differ by a
/// good part of the weights' own size, and that distance has then grown several times over.
class DivergenceWatch {
 public:
  /// Returns a warning that ends with `advice`, if one is due.
  std::optional<std::string> check(const ConsensusDistance& sample, const std::string& advice);

 private:
  double least_ = 0;   // The least distance since it became large, or 0 while it is small.
  double growth_ = 0;  // The growth at the last warning.
};

}  // namespace rumor
