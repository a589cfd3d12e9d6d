#pragma once

#include <functional>
#include <map>
#include <optional>

#include "algorithms/membership/membership.h"
#include "algorithms/node/executor.h"
#include "algorithms/node/requests.h"
#include "algorithms/node/task.h"

namespace rumor {

/// Gets a peer its starting weights, and gives them to others. Only tensors whose checksums differ
/// travel, and the receiver applies them all at once.
///
/// Peers found a run once every peer of the topology is up and none has heard of a fault: requests
/// go up the spanning tree, and the first peer's tensors come down. In any other case a peer joins,
/// and takes the tensors of a neighbour that has some. So a first peer that restarts cannot
/// overwrite the others' training.
class Bootstrap {
 public:
  struct Start {
    Tensors tensors;
    std::optional<Rank> donor;  ///< None for the peer that founds the run.
  };

  /// `instance` becomes the run's id if this peer founds one, and must not be 0. The references
  /// must outlive this.
  Bootstrap(const EngineContext& context, Executor& executor, TreeNode tree, std::uint64_t instance,
            Outbox& outbox)
      : context_(context),
        executor_(executor),
        tree_(std::move(tree)),
        instance_(instance),
        outbox_(outbox) {}

  bool has_weights() const { return run_ != 0; }
  std::uint64_t run() const { return run_; }

  void on_open(Rank neighbour) { neighbours_[neighbour]; }
  void on_close(Rank neighbour) { neighbours_.erase(neighbour); }
  /// That neighbour has weights.
  void on_subscribe(Rank neighbour) { neighbours_.at(neighbour).has_weights = true; }
  /// The user has made a request, so the weights may no longer be the run's first ones.
  void on_request() { founding_ = false; }

  /// Both throw Violation.
  void receive(Rank from, TensorsRequest request);
  void receive(Rank from, Tensors tensors);

  /// Sends the requests for starting weights that are due.
  void advance(const Membership& membership);
  /// The task that loads the starting weights ends by calling `on_started`.
  Task next_task(const Clock& clock, const std::function<void(const Start&)>& on_started);

 private:
  struct Neighbour {
    bool has_weights = false;
    bool asked = false;           // We wait for its tensors.
    bool asked_to_found = false;  // We asked as a founder.
    std::optional<TensorsRequest> request{};
    bool serving = false;  // A task is reading our tensors for it.
  };

  Task serve(Rank id, Neighbour& neighbour, const Clock& clock);
  void ask(Rank id, bool founding);
  bool is_subtree_up() const;

  const EngineContext& context_;
  Executor& executor_;
  const TreeNode tree_;
  const std::uint64_t instance_;
  Outbox& outbox_;
  std::map<Rank, Neighbour> neighbours_;
  bool disturbed_ = false;
  bool founding_ = false;
  std::optional<Payload> checksums_;
  std::optional<Start> start_;
  std::uint64_t run_ = 0;
};

}  // namespace rumor
