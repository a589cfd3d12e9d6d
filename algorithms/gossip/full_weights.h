#pragma once

#include "core/backend/update_rule.h"

namespace rumor {

/// The update rule of full-weight gossip, as in Bagua's decentralized SGD.
///
///     x += pull;  q = encode(x);  p = decode(q)
///
/// A time-varying graph needs it. There a peer hears from each neighbour only now and then, so it
/// could not keep a replica up to date from diffs. x keeps what the codec lost.
inline UpdateRule full_weights_rule() { return {.sends = UpdateRule::Sends::kWeights}; }

}  // namespace rumor
