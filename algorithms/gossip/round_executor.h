#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/distance/consensus_distance.h"
#include "algorithms/jumps/withheld_jump.h"
#include "algorithms/node/executor.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// One neighbour's part in a round.
struct RoundInput {
  Rank neighbour = 0;
  std::size_t replica = 0;
  float weight = 0;
  /// What its replica has yet to apply: at most one snapshot, and then diffs. Without replicas, it
  /// is the one message that has the neighbour's weights.
  std::vector<Publication> backlog{};
};

/// Under staleness: x += weight * (the neighbour's offer - our offer), on one slice.
struct StaleMix {
  Slice slice = 0;
  float weight = 0;
  std::size_t theirs = 0;           ///< The replica that holds their offer.
  std::optional<std::size_t> ours;  ///< The replica that holds our offer, if p no longer does.
};

/// Mixes one round, publishes the next, or does both.
struct RoundWork {
  Slice mix = 0;
  std::vector<RoundInput> inputs{};
  bool pulls = true;  ///< As in RoundPlan.
  std::optional<Slice> publish{};
  bool snapshot = false;  ///< Publishes the exact weights in place of a diff.
  bool alone = false;     ///< No neighbour needs the payload.
  bool is_idle = false;   ///< Publishes no change, whatever the live weights are.
  JumpReport jumps{};     ///< The greatest of the neighbours' reports.
  std::vector<StaleMix> stale_mixes{};
  std::vector<std::size_t>
      offer_copies{};               ///< The replicas that take a copy of p before it changes.
  std::optional<Clock> step_end{};  ///< As for `Executor::settle`.
};

struct RoundOutput {
  Payload payload{};
  std::uint64_t checksum = 0;
  /// The neighbours whose replicas failed their checksums.
  std::vector<Rank> mismatched{};
  /// As in `SyncProtocol::Measures`. Only some rounds measure them.
  std::map<Rank, double> distances{};
  JumpReport jumps{};
};

/// The tensor work of gossip rounds. Only tasks may call it.
class RoundExecutor {
 public:
  /// The references must outlive this.
  RoundExecutor(const EngineContext& context, Executor& executor, JumpGuard& guard, Rank self)
      : context_(context),
        executor_(executor),
        backend_(executor.backend()),
        self_(self),
        withheld_(executor, guard) {}

  RoundOutput run(const RoundWork& work);
  /// As many of the first parts of the diff as the inputs allow, which may be only the heads of
  /// diffs. It changes nothing. It returns no parts if the back end cannot predict them.
  Payload predict_diff(const RoundWork& work);
  /// Applies the backlog to a replica, and gives a flat copy of it as the payload.
  RoundOutput read_replica(const RoundInput& input);

 private:
  std::vector<MixInput> prepare_inputs(const RoundWork& work, RoundOutput& output);
  Payload make_payload(const RoundWork& work, Payload diff);
  RoundPlan make_plan(const RoundWork& work, std::span<const MixInput> inputs) const;
  void run_stale_mixes(const RoundWork& work, const RoundOutput& output);
  RoundResult run_plan(RoundPlan plan, const std::optional<Clock>& step_end);
  bool catch_up(std::size_t replica, std::span<const Publication> backlog);
  Window checksum_window(std::optional<Slice> slice) const;
  void measure_distances(const RoundWork& work, const RoundPlan& plan, RoundOutput& output);

  const EngineContext& context_;
  Executor& executor_;
  Backend& backend_;
  const Rank self_;
  WithheldJump withheld_;
  DivergenceWatch divergence_;
  std::uint64_t mixes_ = 0;
};

}  // namespace rumor
