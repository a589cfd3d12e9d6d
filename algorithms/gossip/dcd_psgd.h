#pragma once

#include "algorithms/algorithm.h"

namespace rumor {

/// The update rule of DCD-PSGD (Tang et al., 2018), as in Bagua's low-precision decentralized SGD.
///
///     x += pull;  q = encode(x - p);  p += decode(q);  x = p
///
/// The last step drops what the codec lost, so the codec must lose very little.
UpdateRule dcd_psgd_rule();

/// `algorithm: low_precision`. It runs DCD-PSGD, or full-weight gossip on a time-varying graph.
/// With `remainder: keep` it leaves out the step x = p, so that small updates add up in x.
/// With `skew_correction`, it adds exact diffusion to either.
Algorithm low_precision_algorithm();

}  // namespace rumor
