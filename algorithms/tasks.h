#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "algorithms/messages.h"

// The tensor work that a Node asks for, and a Worker does. Every payload in it has been screened.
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
  std::uint64_t mix = 0;
  std::vector<NeighbourRound> inputs{};
  std::optional<std::uint64_t> publish{};
  bool snapshot = false;
  bool alone = false;  ///< Nobody needs the payload.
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

/// Gives the payload of a Digests message.
struct DigestTask {};

/// Takes the payload of a Tensors message as the starting point of this peer, and of that many
/// replicas.
struct LoadTask {
  Payload tensors;
  std::size_t replicas = 0;
};

/// Gives the payload of the Tensors message that answers `digests`.
struct ServeTask {
  Payload digests;
};

/// Gives the mean of this peer's tensors and its children's subtrees.
struct ContributeTask {
  std::vector<PartialMean> shares;
  bool root = false;
};

/// Makes the mean of all peers this peer's tensors.
struct AdoptTask {
  Payload mean;
};

using Task = std::variant<RoundTask, ReadReplicaTask, SnapshotTask, CaptureTask, FollowTask,
                          DigestTask, LoadTask, ServeTask, ContributeTask, AdoptTask>;

struct TaskResult {
  Payload payload{};
  std::uint64_t audit = 0;
  /// The neighbours whose replicas failed their audit.
  std::vector<Rank> mismatched{};
};

}  // namespace rumor
