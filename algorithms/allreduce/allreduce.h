#pragma once

#include <optional>
#include <vector>

#include "algorithms/collectives/collectives.h"
#include "algorithms/gossip/gossip_rounds.h"
#include "algorithms/node/actions.h"

namespace rumor {

/// One peer's way through a step of `allreduce`: stage the gradient, reduce it, take the mean.
///
/// Equal gradients keep equal weights equal, but never make them so. So peers that differ in their
/// step, or in a checksum of their weights, first align: all take the mean weights of those that
/// are furthest on.
class Reduction {
 public:
  /// Checksums are compared at least this often, in steps.
  static constexpr std::uint64_t kCheckEvery = 64;

  /// Both must outlive this.
  Reduction(Collectives& collectives, GossipRounds& rounds)
      : collectives_(collectives), rounds_(rounds) {}

  bool active() const { return stage_ != Stage::kIdle; }
  /// Whether gradients have been reduced since the last call of this.
  bool take_reduced() { return std::exchange(reduced_, false); }
  std::uint64_t alignments() const { return alignments_; }

  /// This peer's weights may differ from the others'.
  void doubt() { doubtful_ = true; }
  /// They do.
  void set_out_of_sync() { apart_ = true; }

  /// With no gradients, it reduces how the weights have changed since the last step.
  void begin(std::optional<std::vector<TensorView>> gradients);
  /// Call it while no task is out.
  std::optional<Task> next_task();
  /// Once it is no longer active, returns a byte a weight tensor that says whether it has a mean.
  Payload finish(TaskResult result, std::vector<Notice>& notices);

 private:
  enum class Stage { kIdle, kStage, kCollective, kAlign, kApply };

  Notice describe_alignment() const;

  Collectives& collectives_;
  GossipRounds& rounds_;
  Stage stage_ = Stage::kIdle;
  std::optional<std::vector<TensorView>> gradients_;
  CallerState aligned_;
  bool reduced_ = false;
  bool doubtful_ = true;
  bool apart_ = false;
  std::uint64_t alignments_ = 0;
};

}  // namespace rumor
