#pragma once

#include <span>

#include "algorithms/node/messages.h"
#include "algorithms/validated_options.h"

namespace rumor {

/// Whether whole weights go to one neighbour a round. `allreduce` ignores a graph's rotation.
inline bool gossips_in_rotation(const Graph& graph, const ValidatedOptions& options) {
  return graph.rotation != Rotation::kNone && !options.reduces();
}

/// What the graph means for one peer's rounds: whom it sends to, and how hard each neighbour pulls.
class Mixing {
 public:
  /// `graph` must outlive this. Throws InvalidArgument if the rules do not suit it.
  Mixing(Rank self, const Graph& graph, const ValidatedOptions& options);

  /// As `gossips_in_rotation`. No replicas are then kept.
  bool rotates() const { return rotates_; }
  /// A link that the graph does not have, as to a newcomer, is used in every round.
  bool sends_to(Rank neighbour, Slice slice) const;

  /// Whether a link to that peer leaves no room for the weights that the graph gives.
  bool is_extra_link(Rank neighbour) const;
  /// Of a graph that does not rotate, from what both ends sent. Each gets the same.
  float weight(Rank neighbour, const Publication& ours, const Publication& theirs) const;

  /// How much of each pull `skew_correction` keeps; 0 without it.
  float gain() const { return gain_; }

 private:
  Rank self_;
  const Graph& graph_;
  std::size_t interval_;
  bool rotates_;
  float gain_;
};

}  // namespace rumor
