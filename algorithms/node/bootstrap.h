#pragma once

#include <functional>
#include <map>
#include <optional>

#include "algorithms/node/requests.h"
#include "algorithms/node/task.h"
#include "algorithms/node/tensor_stream.h"

namespace rumor {

struct Services;

/// Gets a peer its starting weights, and gives them to others. Only tensors whose checksums differ
/// travel, and the receiver applies them all at once.
///
/// Peers found a run once every peer of the topology is up and none has heard of a fault, or once
/// they are a quorum: requests go up the spanning tree, and the first peer's tensors come down. In
/// any other case a peer joins, and takes the tensors of a neighbour that has some. So a first peer
/// that restarts cannot overwrite the others' training. A peer whose side has lost takes the
/// winners' tensors likewise.
class Bootstrap {
 public:
  /// Called once the tensors have been loaded. There is no donor for the peer that founds the run.
  using OnLoaded = std::function<void(const Tensors&, std::optional<Rank> donor)>;

  /// `services` must outlive this.
  explicit Bootstrap(Services& services);

  bool has_weights() const { return run_ != 0; }
  /// The run's id is the instance of the peer that founded it.
  std::uint64_t run() const { return run_; }
  /// How many bytes have arrived of the tensors that this peer waits for.
  std::size_t bytes_received() const;

  void on_open(Rank neighbour) { neighbours_[neighbour]; }
  void on_close(Rank neighbour) { neighbours_.erase(neighbour); }
  /// That neighbour has weights.
  void on_subscribe(Rank neighbour) { neighbours_.at(neighbour).has_weights = true; }
  /// The user has made a request, so the weights may no longer be the run's first ones.
  void on_request() { founding_ = false; }

  /// These throw Violation.
  void receive(Rank from, const TensorPiece& piece);
  void receive(Rank from, TensorsRequest request);
  void receive(Rank from, Tensors tensors);

  /// Sends the requests for starting weights, and the replies, that are due.
  void advance();
  /// Loads the starting weights, or reads this peer's tensors for a neighbour.
  Task next_task(const Clock& clock, const OnLoaded& on_started);
  /// If this peer's side has lost, asks a winner for its tensors, or returns the task that loads
  /// them.
  Task adopt(const OnLoaded& on_adopted);

 private:
  enum class Asked { kNo, kToFound, kToJoin, kToAdopt };

  struct Reply {
    std::vector<TensorPiece> pieces;
    Tensors tensors;
    std::string frozen_transfer{};  // Describes the frozen tensors in it, if they are large.
    std::optional<std::size_t> differing_frozen{};  // One that it leaves out, although it differs.
  };

  struct Neighbour {
    bool wants_to_found() const { return request && request->founding; }

    bool has_weights = false;
    Asked asked = Asked::kNo;  // Why we wait for its tensors.
    double heard_at = 0;       // When we asked, or when its last piece came.
    IncomingTensors incoming{};
    std::optional<Tensors> offer{};  // Its tensors, for us to adopt.
    std::optional<TensorsRequest> request{};
    bool serving = false;  // A task is reading our tensors for it.
    std::optional<Reply> reply{};
    OutgoingTensors outgoing{};
    std::optional<Rank> source{};  // The neighbour whose pieces we pass on to it.
  };

  struct Start {
    Tensors tensors;
    std::optional<Rank> donor;
  };

  Task load(const Start& start, const OnLoaded& on_loaded);
  Task serve(Rank id, Neighbour& neighbour, const Clock& clock);
  void report_frozen(Rank taker, const Reply& reply) const;
  void ask(Rank id, Asked why);
  void found(const TreeNode& tree);
  void join();
  bool is_subtree_up(const TreeNode& tree) const;
  Payload checksums_of_subtree() const;

  Services& services_;
  const TreeNode tree_;
  std::map<Rank, Neighbour> neighbours_;
  bool founding_ = false;
  bool has_met_quorum_ = false;  // The founding no longer follows the topology's tree.
  std::optional<Rank> donor_;
  std::optional<Payload> checksums_;
  std::optional<Start> start_;
  std::uint64_t run_ = 0;
};

}  // namespace rumor
