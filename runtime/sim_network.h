#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/random.h"
#include "runtime/engine.h"

namespace rumor {

/// Engines on links in memory. A seed decides the order of deliveries and of tasks, so one thread
/// can explore, and replay, the timings of a real network.
class SimNetwork {
 public:
  /// Every peer is busy with its start.
  SimNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
             const Rules& rules, std::uint64_t seed);

  const Topology& topology() const { return topology_; }
  const Layout& layout() const { return schedule_.layout(); }
  Engine& engine(Rank rank) { return *peers_[rank].engine; }

  void begin(Rank rank, Call call);
  void leave(Rank rank);

  /// Delivers one message or does one task. Returns false if there is nothing to do.
  /// Throws PeerFailure at a violation. Whatever it throws ends the network.
  bool advance();
  /// Advances until there is nothing to do.
  void settle();

 private:
  struct Member {
    std::unique_ptr<Engine> engine;
    std::optional<Task> task{};
    std::map<Rank, std::deque<Message>> inbox{};
  };
  // The next message from `from` to `to`, or else the task of `to`.
  struct Event {
    Rank to;
    std::optional<Rank> from;
  };

  template <typename Input>
  void feed(Rank rank, const Input& input);

  Topology topology_;
  Schedule schedule_;
  ThreadPool threads_;
  Random random_;
  std::vector<Member> peers_;
  std::vector<Event> events_;
  std::exception_ptr failure_;
};

}  // namespace rumor
