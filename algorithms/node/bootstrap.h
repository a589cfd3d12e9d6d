#pragma once

#include <map>
#include <optional>

#include "algorithms/node/tasks.h"

namespace rumor {

/// How a peer comes by its starting weights, and gives them to others. Only tensors whose checksums
/// differ travel, and they are applied all at once.
///
/// A run is founded once every peer of the topology is up and none has heard of a fault: requests
/// go up the spanning tree, and the first peer's tensors come down. Any other start is a join, and
/// takes the tensors of a neighbour that has some. So a first peer that restarts founds nothing.
class Bootstrap {
 public:
  /// `instance` becomes the run's id, if this peer founds one. It must not be 0.
  Bootstrap(TreeNode tree, bool broadcast, std::uint64_t instance);

  bool has_weights() const { return run_ != 0; }
  std::uint64_t run() const { return run_; }

  /// All of the topology's links are open.
  void on_connected() { connected_ = true; }
  /// Something differs from the topology. `can_found` if that is harmless to a founding that is
  /// under way, as when a peer has finished before this one has its weights.
  void on_disturbed(bool can_found) {
    disturbed_ = true;
    can_found_ = can_found;
  }
  void on_open(Rank neighbour) { links_[neighbour]; }
  void on_close(Rank neighbour) { links_.erase(neighbour); }
  /// That neighbour has weights.
  void on_subscribe(Rank neighbour) { links_.at(neighbour).has_weights = true; }
  /// This peer's weights may no longer be those that the run was founded with.
  void on_call() { founding_ = false; }

  void receive(Rank from, TensorsRequest checksums);
  void receive(Rank from, Tensors tensors);

  /// Whether a neighbour waits for this peer's tensors.
  bool is_asked() const;
  /// `replicas` is how many start equal to this peer, if the run is founded by a broadcast.
  std::optional<Task> next_task(std::size_t replicas);

  struct Start {
    Tensors tensors;  ///< Without their payload.
    std::optional<Rank> donor;
  };
  /// Returns the start, if that task was it. `round` and `progress` are this peer's.
  std::optional<Start> finish(TaskResult result, std::uint64_t round, std::uint64_t progress,
                              Outbox& outbox);
  /// Sends the requests that are due.
  void advance(Outbox& outbox);

 private:
  struct Link {
    bool has_weights = false;
    bool asked = false;
    bool asked_to_found = false;
    std::optional<TensorsRequest> request{};
    bool serving = false;
  };

  bool is_subtree_up() const;

  TreeNode tree_;
  bool broadcast_;
  std::uint64_t instance_;
  std::map<Rank, Link> links_;
  bool connected_ = false;
  bool disturbed_ = false;
  bool can_found_ = true;
  bool founding_ = false;
  std::optional<Payload> checksums_;
  std::optional<Start> start_;
  bool loading_ = false;
  std::uint64_t run_ = 0;
};

}  // namespace rumor
