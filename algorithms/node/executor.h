#pragma once

#include <memory>
#include <optional>

#include "algorithms/allreduce/reducer.h"
#include "algorithms/gossip/consensus_distance.h"
#include "algorithms/node/tasks.h"
#include "core/backend/backend.h"
#include "core/backend/schedule.h"

namespace rumor {

/// A peer's tensors, as a checkpoint keeps them.
struct SavedTensors {
  Bytes live;       ///< A flat copy. For a 16-bit tensor, its master.
  Bytes published;  ///< A flat copy.
  /// A part a tensor, in its own type: the buffers, and the 16-bit weights, which the optimizer may
  /// have moved since their masters last met them. Empty for the others.
  Payload raw;
  /// What the codecs keep, as floats. Empty if they keep nothing, or are to start anew.
  Bytes memory{};
};

/// Does a Node's tasks on a back end.
class Executor {
 public:
  /// This many rollbacks, with no clean sweep of the weights between them, end this peer.
  static constexpr std::size_t kMaxRollbacks = 10;

  /// And this many gradients in a row that are not finite. A loss scale may start far too high.
  static constexpr std::size_t kMaxBadGradients = 50;

  /// The floats of `SavedTensors::memory`.
  static std::size_t memory_size(const Schedule& schedule);

  /// `schedule` and `threads` must outlive the worker.
  Executor(const Schedule& schedule, std::unique_ptr<Backend> backend, Rank self,
           ThreadPool& threads);

  Backend& backend() { return *backend_; }
  /// As `Backend::bind`.
  void bind(std::vector<TensorView> views);
  const std::vector<TensorView>& views() const { return views_; }
  TaskResult run(const Task& task);
  /// As many of the first parts of the diff as the task's inputs allow, which may be unscreened
  /// heads. It changes nothing.
  Payload predict_diff(const RoundTask& task);

  /// Live weights that are not finite are saved as the published ones.
  SavedTensors save();
  void restore(const SavedTensors& saved);
  /// Makes the published weights the live ones.
  void revert();

  /// How often NaN or Inf has sent the weights back to the published ones.
  std::uint64_t rollbacks() const { return rollbacks_; }
  /// The tensor behind the last rollback.
  const std::string& last_non_finite() const { return schedule_.layout()[culprit_].name; }

 private:
  TaskResult perform(const RoundTask& task);
  TaskResult perform(const ReadReplicaTask& task);
  TaskResult perform(const SnapshotTask& task);
  TaskResult perform(const CaptureTask& task);
  TaskResult perform(const FollowTask& task);
  TaskResult perform(const DigestTask& task);
  TaskResult perform(const LoadTask& task);
  TaskResult perform(const ServeTask& task);
  TaskResult perform(const ContributeTask& task);
  TaskResult perform(const AdoptTask& task);

  TaskResult perform(const StageTask& task);
  TaskResult perform(const ShareTask& task);
  TaskResult perform(const ApplyTask& task);

  std::vector<MixInput> take_in(const RoundTask& task, TaskResult& result);
  void sample_gaps(const RoundTask& task, const RoundPlan& pass, TaskResult& result);
  RoundPlan with_turn(RoundPlan pass) const;
  RoundResult run_pass(RoundPlan pass);
  void stage_gradients(std::span<const TensorView> views, std::vector<bool>& used,
                       TaskResult& result);
  void stage_changes();
  bool catch_up(std::size_t replica, std::span<const Publication> backlog);
  Window audited(std::optional<Slice> slice) const;
  Bytes read_tensor(std::size_t tensor);
  Bytes read_published();
  void capture_or_refuse();
  void roll_back_if(std::optional<std::size_t> non_finite);

  const Schedule& schedule_;
  const Layout& layout_;
  std::unique_ptr<Backend> backend_;
  const Rank self_;
  std::vector<TensorView> views_;
  Bytes memory_;  // The codecs' states, then the reducer's memory or the skew correction.
  std::optional<Reducer> reducer_;
  DivergenceWatch drift_;
  std::uint64_t mixes_ = 0;
  bool is_captured_ = false;  // p is x already, with the masters' extra bits.
  std::size_t bad_gradients_ = 0;
  std::uint64_t staged_rollbacks_ = 0;
  std::uint64_t rollbacks_ = 0;
  std::size_t recent_rollbacks_ = 0;
  std::size_t clean_rounds_ = 0;
  std::size_t culprit_ = 0;
};

}  // namespace rumor
