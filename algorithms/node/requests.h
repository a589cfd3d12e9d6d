#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "algorithms/gossip/gossip_rounds.h"

// What the user can ask of a peer. In any call, it also serves the neighbours that wait for it.
namespace rumor {

struct StepCall {
  double seconds = 0;  ///< Since the last one began, less the waits.
};
struct PollCall {};
struct ResyncCall {};

/// The tensors are now those of a checkpoint.
struct RestoreCall {
  Clock clock;
};

struct CollectiveCall {
  Purpose purpose = Purpose::kMean;
  std::vector<double> values{};
};

/// Under `allreduce`. Its outcome is that of an ApplyTask.
struct ReduceCall {
  std::vector<TensorView> gradients;
};

struct ReplicaCall {
  Rank neighbour = 0;
};

/// Leaves, once every peer has the last collective's result.
struct FinishCall {};

using Call = std::variant<StepCall, PollCall, ResyncCall, RestoreCall, CollectiveCall, ReplicaCall,
                          FinishCall, ReduceCall>;

struct Outcome {
  std::vector<double> values{};
  Payload payload{};
  /// Why the call has no result. The peer goes on.
  std::optional<std::string> mistake{};
};

}  // namespace rumor
