#pragma once

#include "algorithms/algorithm.h"

namespace rumor {

/// `algorithm: allreduce`. At every step, all peers average their compressed gradients over a
/// spanning tree. A step without gradients averages how the weights have changed instead.
///
/// Equal gradients keep equal weights equal, but never make them so. So peers that differ in their
/// step, or in a checksum of their weights, first align: all take the mean weights of the peers
/// that are furthest on.
Algorithm allreduce_algorithm();

}  // namespace rumor
