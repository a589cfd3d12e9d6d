#pragma once

namespace rumor {

/// The outer step of pairwise gossip, on live weights x, published weights p and momentum m:
/// progress = x - p;  x += progress_gain * progress + momentum_gain * m;
/// m = decay * m + progress;  p = x
struct OuterStep {
  float progress_gain = 0;
  float momentum_gain = 0;
  float decay = 0;
};

}  // namespace rumor
