#pragma once

#include <rumor/stats.h>

#include <string>
#include <vector>

#include "runtime/peer/connection_table.h"

namespace rumor {

/// The number of threads that `options` ask for, or else the default.
std::size_t kernel_threads(const ValidatedOptions& options);

/// One peer without its network. Peer runs an engine over gRPC, and Simulation runs several in
/// memory.
///
/// `run` and `executor()` touch only tensors, so they may run while another thread calls the rest.
class Engine {
 public:
  /// `context` and `transport` must outlive the engine. Call `connections().flush()` once the
  /// transport is ready.
  Engine(const EngineContext& context, const Member& self, const std::vector<TensorView>& tensors,
         Transport& transport, const Log& log);

  const Node& node() const { return node_; }
  ConnectionTable& connections() { return connections_; }
  const ConnectionTable& connections() const { return connections_; }
  Executor& executor() { return executor_; }
  Stats stats() const;

  // These call the node, and carry out its actions.
  void begin(Request request);
  Outcome take_outcome() { return node_.take_outcome(); }
  void use_samplers(const std::function<void(Samplers&)>& use);
  void halt();
  void fail(std::exception_ptr failure, const std::string& reason);
  void tick(double seconds);
  Task take_task() { return node_.take_task(); }

  struct TaskDone {
    Completion completion;
    double seconds = 0;
  };
  static TaskDone run(const Task& task);
  /// The user's step returns while its task still runs. The stats must already show that step.
  void on_release(const Clock& step_end);
  void finish(const TaskDone& done);

 private:
  void count_rollbacks();

  Executor executor_;
  Node node_;
  ConnectionTable connections_;
  Log log_;
  Stats stats_;
  std::optional<Clock> step_end_;
};

}  // namespace rumor
