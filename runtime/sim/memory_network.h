#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/peer/engine.h"

namespace rumor {

/// All engines of a run in one thread, on links that deliver in order and never fail. The tests
/// have their own network, which adds delays and faults.
class MemoryNetwork {
 public:
  /// Takes each peer's tensors, and returns once all peers have started.
  MemoryNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
                const Options& options);
  ~MemoryNetwork();

  const EngineContext& context() const { return context_; }
  Engine& engine(Rank rank);

  /// Gives a peer a request, which runs in the next `settle`.
  void begin(Rank rank, const Request& request);
  /// Delivers messages and runs tasks until none is left. Once it has thrown, it throws the same
  /// error at every later call.
  void settle();

 private:
  struct Endpoint;

  void post(Rank rank, std::function<void(Engine&)> input) {
    inputs_.emplace_back(rank, std::move(input));
  }

  const Topology topology_;
  const ValidatedOptions options_;
  const Schedule schedule_;
  ThreadPool threads_;
  const EngineContext context_{topology_, options_, schedule_, threads_};
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  // The peer at each end of each link. A dialer's end has an even id, and the other end the next.
  std::vector<Rank> link_owners_;
  std::deque<std::pair<Rank, std::function<void(Engine&)>>> inputs_;
  std::exception_ptr failure_;
};

}  // namespace rumor
