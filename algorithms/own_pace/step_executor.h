#pragma once

#include <map>
#include <optional>
#include <vector>

#include "algorithms/jumps/withheld_jump.h"
#include "algorithms/pairwise/offer_pairs.h"

namespace rumor {

/// A Publication that a task gives its payload and its checksum.
struct Outgoing {
  Rank neighbour = 0;
  std::size_t reference = 0;  ///< The replica that holds the link's reference.
  bool clears_reference = false;
  Publication message{};
};

/// One pass over a slice: an outer step, an offer, or both.
struct SlicePass {
  Slice slice = 0;
  std::optional<OuterStep> step{};
  std::optional<Outgoing> offer{};
};

struct Reply {
  Outgoing answer;  ///< If it is no offer, it is a refusal, and needs no work.
  OfferPair pair;   ///< It has the leader's offer, and not yet this peer's.
};

/// The tensor work of one step at a peer's own pace, in the order of the fields.
struct StepWork {
  std::vector<OfferPair> answered{};
  JumpReport jumps{};     ///< The greatest of the neighbours' reports.
  std::uint64_t lag = 0;  ///< How many rounds a neighbour may be behind.
  std::vector<SlicePass> passes{};
  std::vector<Reply> replies{};
  std::optional<Clock> step_end{};  ///< As for `Executor::settle`.
};

struct StepOutput {
  std::vector<Outgoing> offers{};
  std::vector<Outgoing> answers{};
  /// The leaders whose references have failed their checksums.
  std::vector<Rank> mismatched{};
  JumpReport jumps{};
  std::map<Rank, double> distances{};  ///< As in `SyncProtocol::Measures`.
};

/// The tensor work of pairwise gossip at a peer's own pace. Only tasks may call it.
class StepExecutor {
 public:
  /// The references must outlive this.
  StepExecutor(const EngineContext& context, Executor& executor, JumpGuard& guard, Rank self)
      : context_(context), executor_(executor), self_(self), withheld_(executor, guard) {}

  StepOutput run(const StepWork& work);

 private:
  bool has_same_reference(const Reply& reply);
  QueuedResult queue_pass(Slice slice, const std::optional<OuterStep>& step,
                          std::optional<std::size_t> reference);
  QueuedResult queue_reply(const Reply& reply);
  void end_passes(const StepWork& work, std::span<const QueuedResult> results, StepOutput& output);

  const EngineContext& context_;
  Executor& executor_;
  const Rank self_;
  WithheldJump withheld_;
  OfferPairs pairs_{context_, executor_};
  std::uint64_t steps_ = 0;
  std::uint64_t passes_ = 0;
};

}  // namespace rumor
