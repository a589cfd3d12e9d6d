#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "algorithms/messages.h"

// The tensor work that a Node asks for, and a Worker does.
namespace rumor {

struct NeighbourRound {
  Rank neighbour = 0;
  std::size_t replica = 0;
  float weight = 0;
  Publication publication;
};

/// Mix one round, publish the next, or both. Gives the payload and audit of what it published.
struct RoundTask {
  std::optional<std::uint64_t> mix;
  std::vector<NeighbourRound> inputs;
  std::optional<std::uint64_t> publish;
  bool snapshot = false;
  bool alone = false;  ///< Nobody needs the payload.
};

/// Gives the payload of a Digests message.
struct DigestTask {};

/// Takes the parent's tensors, if any, as the starting point of this peer and its replicas.
struct LoadTask {
  std::optional<Rank> parent;
  Payload tensors;
};

/// Gives the payload of the Tensors message that answers `digests`.
struct ServeTask {
  Rank child = 0;
  Payload digests;
};

/// Gives the mean of this peer's tensors and its children's subtrees.
struct ContributeTask {
  struct Share {
    Rank child = 0;
    PartialMean mean;
  };
  std::vector<Share> shares;
  bool root = false;
};

/// Checks the mean of all peers. With `adopt`, makes it this peer's tensors and its replicas.
struct ConcludeTask {
  Rank from = 0;
  Payload mean;
  bool adopt = false;
};

/// Gives a flat copy of a replica, with the publication that it has not yet taken in.
struct ReadReplicaTask {
  Rank neighbour = 0;
  std::size_t replica = 0;
  std::optional<Publication> pending;
};

/// Makes the live weights the published ones, exactly.
struct CaptureTask {};

using Task = std::variant<RoundTask, DigestTask, LoadTask, ServeTask, ContributeTask, ConcludeTask,
                          ReadReplicaTask, CaptureTask>;

struct TaskResult {
  Payload payload;
  std::uint64_t audit = 0;
};

}  // namespace rumor
