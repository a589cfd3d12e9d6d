#pragma once

#include <rumor/stats.h>

#include <string>
#include <vector>

#include "algorithms/node/executor.h"
#include "core/util/thread_pool.h"
#include "runtime/peer/connection_table.h"

namespace rumor {

/// The threads that `rules` ask for, with the default filled in.
std::size_t kernel_threads(const Rules& rules);

/// What the engines of one run have in common. It must outlive them.
struct Groundwork {
  const Topology& topology;
  const Rules& rules;
  const Schedule& schedule;
  ThreadPool& threads;
};

/// One peer apart from its network: what Peer and Simulation have in common.
///
/// `perform` and `worker()` touch only the tensors. So they may run while another thread calls the
/// rest.
class Engine {
 public:
  /// `carrier` must outlive the engine. Call `switchboard().flush()` once it is ready.
  Engine(const Groundwork& groundwork, const Member& self, const std::vector<TensorView>& tensors,
         Carrier& carrier, const Log& log);

  const Node& node() const { return node_; }
  Switchboard& switchboard() { return switchboard_; }
  const Switchboard& switchboard() const { return switchboard_; }
  /// As in TaskResult, from the last sample.
  const std::map<Rank, double>& gaps() const { return gaps_; }
  Worker& worker() { return worker_; }
  Stats stats() const;

  // These are Node's, and carry out its orders.
  void begin(Call call);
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
  Worker worker_;
  Node node_;
  Switchboard switchboard_;
  Log log_;
  Stats stats_;
  std::map<Rank, double> gaps_;
};

}  // namespace rumor
