#pragma once

#include <map>

#include "algorithms/node/executor.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// Two offers for the same slice, built on the same reference.
struct OfferPair {
  Rank neighbour = 0;
  std::size_t reference = 0;  ///< The replica that holds the reference.
  Payload ours{};
  Publication theirs{};
  float weight = 0;  ///< As in ExchangePlan.
  float momentum_share = 0;
};

/// Exchanges pairs of offers on the back end. Only tasks may call it.
class OfferPairs {
 public:
  /// The references must outlive this.
  OfferPairs(const EngineContext& context, Executor& executor)
      : context_(context), executor_(executor) {}

  /// Queues the exchange. The pair must live until `measure_distances`.
  void exchange(const OfferPair& pair) { exchange(pair, pair.ours); }
  /// The same with another offer of this peer's, which may be that of a queued pass.
  void exchange(const OfferPair& pair, const Payload& ours);
  /// Measures the distances, as in `SyncProtocol::Measures`, for some of the exchanges since the
  /// last call. The back end must have settled.
  std::map<Rank, double> measure_distances();

 private:
  const EngineContext& context_;
  Executor& executor_;
  std::map<Rank, std::uint64_t> pulls_;  // How many each neighbour has taken part in.
  std::map<Rank, ExchangePlan> samples_;
};

}  // namespace rumor
