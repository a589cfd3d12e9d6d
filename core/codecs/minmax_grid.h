#pragma once

#include <cmath>
#include <cstddef>

#include "core/portable.h"

namespace rumor {

/// The grid of Bagua's MinMaxUInt8: a code stands for (code + lowest) / scale.
struct MinMaxGrid {
  /// A block starts with its least and greatest value, as float32.
  static constexpr std::size_t kHeaderBytes = 8;
  /// Values are clamped to this size first. Beyond it, value * scale can overflow.
  static constexpr float kLimit = 0x1p96F;

  RUMOR_PORTABLE MinMaxGrid(float least, float most, float top_code)
      : top(top_code),
        scale(top_code / (most - least + 1e-7F)),
        lowest(rintf(most * scale) - top_code) {}

  float top;
  float scale;
  float lowest;
};

}  // namespace rumor
