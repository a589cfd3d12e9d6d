#pragma once

#include <rumor/tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "algorithms/node/messages.h"

// The tensor work that a Node asks for, and a Executor does. Every payload in it has been screened.
namespace rumor {

struct NeighbourRound {
  Rank neighbour = 0;
  std::size_t replica = 0;
  float weight = 0;
  /// What the replica has yet to take in: at most one snapshot, then diffs.
  std::vector<Publication> backlog{};
};

/// Mix one round, publish the next, or both. Gives the payload and audit of what it published.
struct RoundTask {
  std::size_t replicas = 0;  ///< How many are in use.
  Slice mix = 0;
  std::vector<NeighbourRound> inputs{};
  std::optional<Slice> publish{};
  bool snapshot = false;
  bool alone = false;  ///< Nobody needs the payload.
  bool whole = false;  ///< There are no replicas: each input's backlog is its weights.
  float gain = 0;      ///< As in RoundPlan.
};

/// Gives a flat copy of a replica, once it has taken in its backlog.
struct ReadReplicaTask {
  std::size_t replicas = 0;
  NeighbourRound input;
};

/// Gives a flat copy of the published weights.
struct SnapshotTask {};

/// Makes the live weights the published ones, exactly.
struct CaptureTask {};

/// Makes a flat copy the live and the published weights.
struct FollowTask {
  Bytes flat;
};

/// Gives the payload of a TensorsRequest message.
struct DigestTask {};

/// Takes the payload of a Tensors message as the starting point of this peer, and of that many
/// replicas.
struct LoadTask {
  Payload tensors;
  std::size_t replicas = 0;
};

/// Gives the payload of the Tensors message that answers `checksums`.
struct ServeTask {
  Payload checksums;
};

/// Gives the mean of this peer's tensors and its children's subtrees.
struct ContributeTask {
  std::vector<PartialMean> shares;
  bool root = false;
  bool counts = true;  ///< Whether this peer's own tensors do.
};

/// Makes the mean of all peers this peer's tensors.
struct AdoptTask {
  Payload mean;
};

/// Copies the gradients, or else how the weights have changed since the last step. Gives this
/// peer's standing, but for its clock.
struct StageTask {
  std::optional<std::vector<TensorView>> gradients;
  std::uint64_t round = 0;
  bool checks = false;  ///< Whether to take a digest.
};

/// Gives the mean of what this peer has staged and its children's subtrees.
struct ShareTask {
  std::vector<PartialMean> shares;
  std::uint64_t round = 0;
  bool caller = true;      ///< Whether this peer has staged anything.
  bool alone = false;      ///< Nothing travels, so nothing need be compressed.
  bool proposing = false;  ///< It is the mean of the proposals.
  Payload agreed{};
};

/// Makes the mean of all peers the gradients, or else adds it to the weights of the last step.
/// Gives a byte a weight tensor that says whether it has a mean.
struct ApplyTask {
  std::optional<std::vector<TensorView>> gradients;
  Payload shares;
};

using Task =
    std::variant<RoundTask, ReadReplicaTask, SnapshotTask, CaptureTask, FollowTask, DigestTask,
                 LoadTask, ServeTask, ContributeTask, AdoptTask, StageTask, ShareTask, ApplyTask>;

struct TaskResult {
  Payload payload{};
  std::uint64_t checksum = 0;
  /// The neighbours whose replicas failed their audit.
  std::vector<Rank> mismatched{};
  CallerState caller_state{};
  std::optional<std::string> warning{};
  /// Now and then: how far neighbours' weights are from this peer's, as a share of their size.
  std::map<Rank, double> gaps{};
};

}  // namespace rumor
