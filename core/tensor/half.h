#pragma once

#include <bit>
#include <cstdint>

#include "core/util/portable.h"

// Our own 16-bit casts, so that every machine and library version gives the same bits.
// They have no branches, and so vectorize.
namespace rumor {

struct BFloat16 {
  static constexpr float kMax = 0x1.fep127F;

  RUMOR_PORTABLE static float widen(std::uint16_t bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }

  /// Rounds half to even.
  RUMOR_PORTABLE static std::uint16_t narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return static_cast<std::uint16_t>((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded);
  }
};

struct Float16 {
  static constexpr float kMax = 65504.0F;

  RUMOR_PORTABLE static float widen(std::uint16_t bits) {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t bias = magnitude >= 0x7c00 ? 0x70000000 : 0x38000000;
    const float tiny = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
    const std::uint32_t wide =
        magnitude < 0x400 ? std::bit_cast<std::uint32_t>(tiny) : (magnitude << 13) + bias;
    return std::bit_cast<float>(sign | wide);
  }

  /// Rounds half to even.
  RUMOR_PORTABLE static std::uint16_t narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7fffffff;
    // Floats near 0.5 lie 2^-24 apart, as float16's denormals do, so the addition rounds for us.
    const std::uint32_t tiny =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    const std::uint32_t normal = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    std::uint32_t narrow = magnitude < 0x38800000 ? tiny : normal;
    narrow = magnitude >= 0x47800000 ? 0x7c00 : narrow;
    narrow = magnitude > 0x7f800000 ? 0x7e00 : narrow;
    return static_cast<std::uint16_t>(((bits >> 16) & 0x8000) | narrow);
  }
};

/// Rounds a master value to its 16-bit weight. It saturates, because quantization error must not
/// turn a finite weight into Inf.
template <typename Half>
RUMOR_PORTABLE std::uint16_t weight_of(float master) {
  const float capped = master > Half::kMax ? Half::kMax : master;
  return Half::narrow(capped < -Half::kMax ? -Half::kMax : capped);
}

/// Adds to a master what the optimizer has added to its 16-bit weight.
template <typename Half>
RUMOR_PORTABLE float absorb(float master, std::uint16_t weight) {
  return master + (Half::widen(weight) - Half::widen(weight_of<Half>(master)));
}

}  // namespace rumor
