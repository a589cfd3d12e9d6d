#pragma once

#include <memory>
#include <optional>

#include "algorithms/tasks.h"
#include "core/backend.h"
#include "core/schedule.h"

namespace rumor {

/// Does a Node's tasks on a back end. It checks all that a neighbour sent before it changes any
/// weight, and throws Violation if that is malformed.
class Worker {
 public:
  /// This many rollbacks, with no clean sweep of the weights between them, end the run.
  static constexpr std::size_t kMaxRollbacks = 10;

  /// `schedule` must outlive the worker.
  Worker(const Schedule& schedule, std::unique_ptr<Backend> backend);

  Backend& backend() { return *backend_; }
  TaskResult run(const Task& task);

  /// How often NaN or Inf has sent the weights back to the published ones.
  std::uint64_t rollbacks() const { return rollbacks_; }
  /// The tensor behind the last rollback.
  const std::string& last_non_finite() const { return schedule_.layout()[culprit_].name; }

 private:
  TaskResult perform(const RoundTask& task);
  TaskResult perform(const DigestTask& task);
  TaskResult perform(const LoadTask& task);
  TaskResult perform(const ServeTask& task);
  TaskResult perform(const ContributeTask& task);
  TaskResult perform(const ConcludeTask& task);
  TaskResult perform(const ReadReplicaTask& task);
  TaskResult perform(const CaptureTask& task);

  void check(Rank neighbour, const Publication& publication) const;
  Window audited(std::optional<std::uint64_t> round) const;
  Bytes read_tensor(std::size_t tensor);
  Bytes read_published();
  void capture_or_refuse();
  void roll_back_if(std::optional<std::size_t> non_finite);

  const Schedule& schedule_;
  const Layout& layout_;
  std::unique_ptr<Backend> backend_;
  std::uint64_t rollbacks_ = 0;
  std::size_t recent_rollbacks_ = 0;
  std::size_t clean_rounds_ = 0;
  std::size_t culprit_ = 0;
};

}  // namespace rumor
