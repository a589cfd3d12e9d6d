#pragma once

#include "algorithms/algorithm.h"

// The option `skew_correction`, which is exact diffusion (Yuan et al., 2019) with a leak.
//
// When peers' data differ, each peer's gradients push it away from its neighbours in the same
// direction at every step, and their pull brings it back. The correction c learns that steady pull,
// and adds it before the peer sends.
//
//     before sending:  x += leak * c
//     when mixing:     x += pull;  c = leak * c + gain * pull
namespace rumor {

/// Adds the correction to a rule. Throws InvalidArgument if it would diverge on this graph.
void add_exact_diffusion(UpdateRule& rule, const Graph& graph);

/// The correction needs each round to be mixed before the next step. So this turns `overlap` off,
/// and throws InvalidArgument if `staleness` is set.
void resolve_exact_diffusion_options(Options& options);

}  // namespace rumor
