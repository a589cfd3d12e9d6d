#pragma once

#include <rumor/stats.h>

#include <string>
#include <vector>

#include "algorithms/node/executor.h"
#include "core/util/thread_pool.h"
#include "runtime/peer/connection_table.h"

namespace rumor {

/// The threads that `options` ask for, with the default filled in.
std::size_t kernel_threads(const ValidatedOptions& options);

/// What the engines of one run have in common. It must outlive them.
struct EngineContext {
  const Topology& topology;
  const ValidatedOptions& options;
  const Schedule& schedule;
  ThreadPool& threads;
};

/// One peer apart from its network: what Peer and Simulation have in common.
///
/// `perform` and `worker()` touch only the tensors. So they may run while another thread calls the
/// rest.
class Engine {
 public:
  /// `transport` must outlive the engine. Call `switchboard().flush()` once it is ready.
  Engine(const EngineContext& context, const Member& self, const std::vector<TensorView>& tensors,
         Transport& transport, const Log& log);

  const Node& node() const { return node_; }
  ConnectionTable& connections() { return connections_; }
  const ConnectionTable& connections() const { return connections_; }
  /// As in TaskResult, from the last sample.
  const std::map<Rank, double>& gaps() const { return gaps_; }
  Executor& executor() { return executor_; }
  Stats stats() const;

  // These are Node's, and carry out its orders.
  void begin(Request call);
  Outcome take_outcome() { return node_.take_outcome(); }
  void halt();
  void fail(std::exception_ptr failure, const std::string& reason);
  void tick(double seconds);
  std::optional<Task> take_task() { return node_.take_task(); }

  struct Performed {
    TaskResult result;
    double seconds = 0;
  };
  Performed perform(const Task& task);
  void finish(Performed performed);

 private:
  Executor executor_;
  Node node_;
  ConnectionTable connections_;
  Log log_;
  Stats stats_;
  std::map<Rank, double> gaps_;
};

}  // namespace rumor
