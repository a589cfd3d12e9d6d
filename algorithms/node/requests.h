#pragma once

#include <rumor/tensor.h>

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "algorithms/node/messages.h"

// What the user can ask of a peer. During any request, the peer also serves neighbours that wait
// for its weights.
namespace rumor {

/// How far a peer has got. A checkpoint keeps it beside the weights.
struct Clock {
  std::uint64_t round = 0;     ///< The last round that this peer published. Round 0 is the start.
  std::uint64_t progress = 0;  ///< The steps taken, plus those skipped while the others went on.
  bool unmixed = false;        ///< The last round has not been mixed yet.
};

struct StepRequest {
  double seconds = 0;  ///< The time since the last step began, without the waits.
};
/// Only serves the neighbours.
struct PollRequest {};
/// The user has written new weights.
struct ResyncRequest {};

/// What both ends of a link share under pairwise gossip. A checkpoint keeps one per link.
struct Reference {
  Rank neighbour = 0;
  std::uint64_t id = 0;     ///< Two references with the same id have the same values.
  double cold_turns = 0;    ///< The turns that are left before the link may pull.
  std::size_t replica = 0;  ///< Where the back end holds the values.
  Bytes values{};           ///< A flat copy, if this belongs to a checkpoint.
};

/// The user has loaded a checkpoint into the tensors. `clock` is the checkpoint's.
struct RestoreRequest {
  Clock clock;
  std::vector<Reference> references{};
  SamplerPositions sampler_positions{};
};

struct CollectiveRequest {
  Purpose purpose = Purpose::kMean;
  std::vector<double> values{};
};

/// Replaces gradients by their mean. The outcome has one byte per weight tensor, which is 1 if any
/// peer had a gradient for it.
struct ReduceRequest {
  std::vector<TensorView> gradients;
};

/// The outcome is a flat copy of this peer's replica of the neighbour.
struct ReplicaRequest {
  Rank neighbour = 0;
};

/// Leaves the run, once every peer has the last collective's result.
struct FinishRequest {};

using Request = std::variant<StepRequest, PollRequest, ResyncRequest, RestoreRequest,
                             CollectiveRequest, ReplicaRequest, FinishRequest, ReduceRequest>;

struct Outcome {
  std::vector<double> values{};
  Payload payload{};
  std::vector<Rank> left_out{};  ///< The peers that did not get the result of `average()`.
  /// Why the request has no result. The peer stays in the run.
  std::optional<std::string> error{};
};

}  // namespace rumor
