#pragma once

#include "algorithms/algorithm.h"

namespace rumor {

/// `algorithm: choco`, which is CHOCO-SGD (Koloskova et al., 2019).
///
///     x += gamma * pull;  q = encode(x - p);  p += decode(q)
///
/// What the codec loses stays in x - p, and goes out in later rounds. So a coarse codec works, if
/// gamma is small enough for it. Each codec gives its default in `CodecTraits::gamma`.
Algorithm choco_algorithm();

}  // namespace rumor
