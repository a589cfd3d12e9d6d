#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/util/portable.h"

// Formulas that the CPU codecs and the CUDA kernels share, so that both give the same bits.
//
// Every sum has one fixed order, which suits both vectors of any width and warps. A chunk of 2,048
// values, padded with zeros, is laid out in rows of 16. Each column is added up, then the columns'
// sums, and then the chunks' sums. Each of these sums is pairwise: it adds adjacent values first,
// then adjacent sums, and so on.
namespace rumor {

/// Codecs that compute on values first clamp them to this magnitude, so that nothing overflows.
inline constexpr float kValueLimit = 0x1p96F;

RUMOR_PORTABLE inline float limited(float value) {
  const float capped = value > kValueLimit ? kValueLimit : value;
  return capped < -kValueLimit ? -kValueLimit : capped;
}

/// Returns bits that sort in the same order as the magnitudes.
RUMOR_PORTABLE inline std::uint32_t magnitude_bits(float value) {
  return std::bit_cast<std::uint32_t>(value) & 0x7fffffff;
}

/// The parameters of a codec, in the form that a CUDA kernel takes.
struct Kernel {
  enum Kind { kFp32, kMinMax8, kMinMax4, kMinMax3, kSign, kTwoBit, kTernGrad, kSketch, kTopK };
  Kind kind = kFp32;
  float threshold = 0;     ///< For twobit. 0 means that each block has its own.
  float clip = 0;          ///< For terngrad.
  bool shrinks = false;    ///< For terngrad.
  std::uint32_t fold = 0;  ///< For sketch: the values per cell.
  std::uint32_t rows = 0;  ///< For sketch.
  double ratio = 0;        ///< For topk.

  /// The bits per value of a minmax codec, or 0 for any other.
  unsigned minmax_bits() const {
    if (kind == kMinMax8) return 8;
    if (kind == kMinMax4) return 4;
    return kind == kMinMax3 ? 3 : 0;
  }
};

// Random numbers are a function of seed, peer, round and position.

/// The finalizer of SplitMix64 (Steele, Lea and Flood, 2014).
RUMOR_PORTABLE inline std::uint64_t absorb_key(std::uint64_t key, std::uint64_t part) {
  std::uint64_t z = key + (part + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

inline std::uint64_t round_key(std::uint64_t seed, std::uint64_t peer, std::uint64_t round) {
  return absorb_key(absorb_key(absorb_key(0, seed), peer), round);
}

RUMOR_PORTABLE inline std::uint32_t block_key(std::uint64_t key, std::uint64_t position) {
  return static_cast<std::uint32_t>(absorb_key(key, position));
}

/// The constants of Chris Wellons's integer hash lowbias32, and the step between counters.
inline constexpr std::uint32_t kDrawFirst = 0x7feb352d;
inline constexpr std::uint32_t kDrawSecond = 0x846ca68b;
inline constexpr std::uint32_t kDrawStep = 0x9e3779b9;

/// 32 random bits.
RUMOR_PORTABLE inline std::uint32_t draw(std::uint32_t key, std::uint32_t index) {
  std::uint32_t x = key + index * kDrawStep;
  x = (x ^ (x >> 16)) * kDrawFirst;
  x = (x ^ (x >> 15)) * kDrawSecond;
  return x ^ (x >> 16);
}

/// Returns a number in [0, 1).
RUMOR_PORTABLE inline float draw_uniform(std::uint32_t key, std::uint32_t index) {
  return static_cast<float>(draw(key, index) >> 8) * 0x1p-24F;
}

RUMOR_PORTABLE inline std::uint32_t draw_below(std::uint32_t key, std::uint32_t index,
                                               std::uint32_t bound) {
  return static_cast<std::uint32_t>(std::uint64_t{draw(key, index)} * bound >> 32);
}

// The arithmetic of the codecs.

struct Range {
  float least;
  float most;

  RUMOR_PORTABLE bool is_zero() const { return least == 0 && most == 0; }
  RUMOR_PORTABLE bool passes(float limit) const { return -least > limit || most > limit; }
  /// The range as a block stores it. Whether 0 or -0 is the least depends on the SIMD target, and
  /// adding 0 makes both the same.
  RUMOR_PORTABLE Range sent() const { return {limited(least) + 0.0F, limited(most) + 0.0F}; }
  /// The greatest magnitude, clamped to kValueLimit.
  RUMOR_PORTABLE float peak() const { return limited(-least > most ? -least : most); }
};

/// The grid of Bagua's MinMaxUInt8: a code stands for (code + lowest) / scale.
struct MinMaxGrid {
  RUMOR_PORTABLE MinMaxGrid(float least, float most, float top_code)
      : top(top_code),
        scale(top_code / (most - least + 1e-7F)),
        lowest(rintf(most * scale) - top_code) {}
  RUMOR_PORTABLE MinMaxGrid(Range range, unsigned bits)
      : MinMaxGrid(range.least, range.most, static_cast<float>((1U << bits) - 1)) {}

  float top;
  float scale;
  float lowest;
};

/// What each value adds to a block's sum. With u = limited(value) * unit, it is u, |u| or (u -
/// centre)^2.
struct Term {
  enum Kind { kPlain, kMagnitude, kSquare };
  Kind kind;
  float unit = 1;
  float centre = 0;

  RUMOR_PORTABLE float operator()(float value) const {
    const float u = limited(value) * unit;
    if (kind == kSquare) return (u - centre) * (u - centre);
    return kind == kMagnitude ? fabsf(u) : u;
  }
};

/// The threshold of a block that is not all zero.
RUMOR_PORTABLE inline float twobit_threshold(float magnitudes, float count, float peak) {
  const float threshold = 1.25F * (magnitudes / count);
  return threshold > 0 && threshold < peak ? threshold : peak;
}

/// A value is sent with the probability |value| / `bound`, and then decodes to +-`level`.
struct TernScale {
  float bound;
  float level;
};

/// Needs a block that is not all zero. `sum(term)` must return that term's sum over the block.
template <typename Sum>
RUMOR_PORTABLE TernScale tern_scale(const Kernel& kernel, Range range, float count, Sum sum) {
  const float peak = range.peak();
  // A power of two that brings the peak near 1, so that squares neither overflow nor vanish.
  const float unit = std::bit_cast<float>((254 - (magnitude_bits(peak) >> 23)) << 23);
  if (kernel.shrinks) {
    const float squares = sum(Term{Term::kSquare, unit});
    return {peak, squares / sum(Term{Term::kMagnitude, unit}) / unit};
  }
  if (kernel.clip == 0 || limited(range.least) == limited(range.most)) return {peak, peak};
  const float mean = sum(Term{Term::kPlain, unit}) / count;
  const float clipped = kernel.clip * sqrtf(sum(Term{Term::kSquare, unit, mean}) / count) / unit;
  const float bound = clipped > 0 && clipped < peak ? clipped : peak;
  return {bound, bound};
}

/// One row of a sketch. The block is cut into runs of `cells` values, called folds. Each fold is
/// laid over the cells with its own rotation, so every cell gets one value from each fold.
struct SketchRow {
  RUMOR_PORTABLE SketchRow(std::uint32_t key, std::uint32_t row, std::uint32_t values,
                           std::uint32_t ratio)
      : count(values),
        cells((values + ratio - 1) / ratio),
        turn_key(draw(key, 2 * row)),
        sign_key(draw(key, 2 * row + 1)) {}

  RUMOR_PORTABLE std::uint32_t turn(std::uint32_t fold) const {
    return draw_below(turn_key, fold, cells);
  }
  RUMOR_PORTABLE std::uint32_t cell(std::uint32_t index) const {
    return (index + turn(index / cells)) % cells;
  }
  RUMOR_PORTABLE float signed_value(std::uint32_t index, float value) const {
    return draw(sign_key, index) >> 31 != 0 ? -value : value;
  }
  /// Returns how many values that cell gets.
  RUMOR_PORTABLE float load(std::uint32_t cell) const {
    const std::uint32_t whole = count / cells;
    const std::uint32_t from = turn(whole);
    const std::uint32_t place = cell >= from ? cell - from : cell + cells - from;
    return static_cast<float>(whole + (place < count % cells ? 1 : 0));
  }

  std::uint32_t count;
  std::uint32_t cells;
  std::uint32_t turn_key;
  std::uint32_t sign_key;
};

RUMOR_PORTABLE inline std::size_t kept_values(double ratio, std::size_t count) {
  const auto kept = static_cast<std::size_t>(ratio * static_cast<double>(count));
  return kept > 0 ? kept : 1;
}

/// Returns a cut that the `kept` largest magnitudes reach, and that no others reach unless they
/// tie. `reaching(bits)` must count the values with at least that magnitude.
template <typename Count>
RUMOR_PORTABLE std::uint32_t find_cut(std::size_t kept, Count reaching) {
  std::uint32_t cut = 0;
  for (std::uint32_t bit = 1U << 30; bit > 0; bit >>= 1) {
    const std::size_t found = reaching(cut | bit);
    cut |= found >= kept ? bit : 0;
    if (found == kept) break;
  }
  return cut;
}

}  // namespace rumor
