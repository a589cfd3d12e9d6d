#pragma once

#include <rumor/tensor.h>

#include <vector>

#include "algorithms/node/executor.h"
#include "algorithms/node/messages.h"

// The arithmetic of `average()`.
//
// The payload of a mean is a flat copy of the weights, followed by one part per buffer. Float
// buffers travel as float64. Other buffers are empty on the way up the tree, and are the root's own
// on the way down.
namespace rumor {

/// What a peer combines into the mean of its subtree.
struct Subtree {
  Decision decision;
  std::vector<PartialMean> children{};  ///< Only those to which some peer contributed.
  bool includes_self = true;            ///< Whether this peer's own values count.
  bool is_root = false;
  bool is_alone = false;  ///< There are no other peers, so nothing travels.
};

/// The mean of this peer's tensors and its children's means, each weighted by its number of peers.
Payload mean_of_subtree(Executor& executor, const Subtree& subtree);

/// `final` is for the mean of all peers, and not of a subtree.
[[nodiscard]] bool is_valid_mean(const Layout& layout, const Payload& mean, bool final);

/// Sets the tensors and the published weights to a valid final mean.
void adopt_mean(Executor& executor, const Payload& mean);

/// The weights and buffers of a valid final mean, each in its own type.
std::vector<Array> unpack_mean(const Layout& layout, const Payload& mean);

/// The weights in a flat copy, as float32.
std::vector<Array> unpack_flat(const Layout& layout, const Bytes& flat);

}  // namespace rumor
