#pragma once

#include <map>
#include <optional>
#include <vector>

#include "algorithms/jumps/withheld_jump.h"
#include "algorithms/node/executor.h"
#include "algorithms/node/requests.h"
#include "algorithms/pairwise/offer_pairs.h"

namespace rumor {

/// The tensor work of one round of pairwise gossip, in the order of the fields.
struct TurnWork {
  std::vector<OfferPair> pairs{};
  std::vector<std::size_t> cleared{};  ///< The references that start again from zero.
  JumpReport jumps{};                  ///< The greatest of the neighbours' reports.
  std::optional<Slice> slice{};        ///< The slice that takes its turn, if any.
  std::optional<OuterStep> step{};
  std::optional<std::size_t> reference{};  ///< The partner's reference, if there is a partner.
  std::optional<Clock> step_end{};         ///< As for `Executor::settle`.
};

struct TurnOutput {
  Payload offer{};
  std::uint64_t checksum = 0;
  JumpReport jumps{};
  /// As in `SyncProtocol::Measures`. Only some rounds measure them.
  std::map<Rank, double> distances{};
};

/// The tensor work of pairwise gossip. Only tasks may call it.
class TurnExecutor {
 public:
  /// The references must outlive this.
  TurnExecutor(const EngineContext& context, Executor& executor, JumpGuard& guard, Rank self)
      : context_(context), executor_(executor), self_(self), withheld_(executor, guard) {}

  TurnOutput run(const TurnWork& work);
  /// Sets each reference to its values, or to the published weights if it has none.
  void load(const std::vector<Reference>& references);

 private:
  QueuedResult queue_offer(const TurnWork& work);

  const EngineContext& context_;
  Executor& executor_;
  const Rank self_;
  WithheldJump withheld_;
  OfferPairs pairs_{context_, executor_};
};

}  // namespace rumor
