#pragma once

#include <span>

#include "algorithms/pairwise/matchings.h"
#include "core/backend/outer_step.h"

namespace rumor {

/// Chooses how much of each pull goes into the momentum, from 0 to 1.
///
/// With too little, each peer's momentum keeps following its own noise. With too much, the momentum
/// overshoots between two turns of the same edge, and on a graph of many matchings the peers swing
/// further and further apart. So this runs the rule on noise alone, and returns the share that
/// keeps the peers closest. The share has no effect on the peers' mean, since the pulls cancel in
/// it.
float choose_momentum_share(std::span<const Matching> matchings, const OuterStep& step);

}  // namespace rumor
