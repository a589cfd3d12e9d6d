#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "algorithms/gossip/gossip_rounds.h"

// What the user can ask of a peer. In any call, it also serves the neighbours that wait for it.
namespace rumor {

struct StepRequest {
  double seconds = 0;  ///< Since the last one began, less the waits.
};
struct PollRequest {};
struct ResyncRequest {};

/// The tensors are now those of a checkpoint.
struct RestoreRequest {
  Clock clock;
};

struct CollectiveRequest {
  Purpose purpose = Purpose::kMean;
  std::vector<double> values{};
};

/// Under `allreduce`. Its outcome is that of an ApplyTask.
struct ReduceRequest {
  std::vector<TensorView> gradients;
};

struct ReplicaRequest {
  Rank neighbour = 0;
};

/// Leaves, once every peer has the last collective's result.
struct FinishRequest {};

using Request = std::variant<StepRequest, PollRequest, ResyncRequest, RestoreRequest,
                             CollectiveRequest, ReplicaRequest, FinishRequest, ReduceRequest>;

struct Outcome {
  std::vector<double> values{};
  Payload payload{};
  /// Why the call has no result. The peer goes on.
  std::optional<std::string> error{};
};

}  // namespace rumor
