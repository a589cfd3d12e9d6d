#pragma once

#include "algorithms/algorithm.h"

namespace rumor {

/// Pairwise gossip with outer momentum. A block goes to one partner per turn, so a peer's traffic
/// does not grow with its degree. Each turn starts with an outer step like that of DiLoCo
/// (Douillard et al., 2023), and the partner's pull goes through the same momentum.
///
/// core/backend/turn.h has the arithmetic, pairwise_turns.h the protocol in lockstep, and
/// own_pace/own_pace.h the protocol for `pace: own`.
Algorithm pairwise_algorithm();

}  // namespace rumor
