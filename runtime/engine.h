#pragma once

#include <rumor/stats.h>

#include <string>
#include <vector>

#include "algorithms/node.h"
#include "algorithms/worker.h"
#include "core/thread_pool.h"
#include "runtime/log.h"
#include "topology/topology.h"

namespace rumor {

/// The threads that `rules` ask for, with the default filled in.
std::size_t kernel_threads(const Rules& rules);

/// The sentence that reports a violation.
std::string describe(const Violation& violation, const Topology& topology);

/// The bulk of a message, or null if it has none.
const Payload* payload_of(const Message& message);

/// One peer apart from its network: what Peer and Simulation have in common.
///
/// `perform`, `use_stream` and `bind` touch only the tensors. So they may run while another thread
/// calls the rest.
class Engine {
 public:
  /// `schedule` and `threads` must outlive the engine.
  Engine(Rank rank, const Topology& topology, const Rules& rules, const Schedule& schedule,
         ThreadPool& threads, const std::vector<TensorView>& tensors, Log log);

  Node& node() { return node_; }
  const Stats& stats() const { return stats_; }

  /// These are Node's, and keep the statistics.
  void begin(Call call);
  void receive(Rank from, Message message);
  Outbox take_outbox();

  struct Performed {
    TaskResult result;
    double seconds = 0;
  };
  Performed perform(const Task& task);
  void finish(Performed performed);

  void use_stream(void* stream) { worker_.backend().use_stream(stream); }
  void bind(const std::vector<TensorView>& tensors) { worker_.backend().bind(tensors); }

 private:
  Node node_;
  Worker worker_;
  Log log_;
  Stats stats_;
};

}  // namespace rumor
