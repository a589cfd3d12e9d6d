// Highway includes this file once per SIMD target, so its include guard toggles.
#if defined(RUMOR_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUMOR_LANES_INL_H
#undef RUMOR_LANES_INL_H
#else
#define RUMOR_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "core/codec/builtin/formulas.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Prefetches the cache line of `base[index]`, which need not exist. A round makes several loops
/// over one block. Unless each loop prefetched part of the next block, the memory bus would sit
/// idle.
template <int Level = 1, typename T>
HWY_INLINE void prefetch(const T* base, std::size_t index) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + index * sizeof(T);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

/// Prefetches some quarters of the next block while a loop passes `index`. A codec reads a block in
/// several loops, and each takes different quarters, so that the memory bus is always busy.
template <std::size_t First, std::size_t Quarters>
HWY_INLINE void prefetch_next(std::span<const float> block, std::size_t index) {
  prefetch(block.data(), block.size() + (First * block.size() + Quarters * index) / 4);
}

/// Calls `body(tag, index)` over `count` floats: in whole vectors, then one lane at a time.
template <typename Body>
HWY_INLINE void for_lanes(std::size_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  const std::size_t lanes = hn::Lanes(whole);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

/// Codes are packed for this many values at a time, whatever the width of a vector.
constexpr std::size_t kGroup = 16;
using Tag = hn::CappedTag<float, kGroup>;
using Signed = hn::RebindToSigned<Tag>;
using Unsigned = hn::RebindToUnsigned<Tag>;

/// Calls `body(group, index of its first value)`. The last group is padded with zeros.
template <typename Body>
HWY_INLINE void for_groups(std::span<const float> values, const Body& body) {
  std::size_t first = 0;
  for (; first + kGroup <= values.size(); first += kGroup) body(&values[first], first);
  if (first == values.size()) return;
  std::array<float, kGroup> tail{};
  std::ranges::copy(values.subspan(first), tail.begin());
  body(tail.data(), first);
}

/// Returns one bit per value of a group, from the masks that `mask_at(place)` returns.
template <typename MaskAt>
HWY_INLINE std::uint32_t group_bits(const MaskAt& mask_at) {
  std::uint32_t bits = 0;
  for (std::size_t i = 0; i < kGroup; i += hn::Lanes(Tag())) {
    std::uint64_t part = 0;
    hn::StoreMaskBits(Tag(), mask_at(i), reinterpret_cast<std::uint8_t*>(&part));
    bits |= static_cast<std::uint32_t>(part << i);
  }
  return bits;
}

/// If `count` is odd, both of these touch one more code.
HWY_INLINE void pack_nibbles(const std::uint8_t* HWY_RESTRICT codes, std::size_t count,
                             std::uint8_t* HWY_RESTRICT packed) {
  for (std::size_t i = 0; i < (count + 1) / 2; ++i) {
    packed[i] = static_cast<std::uint8_t>(codes[2 * i] | (codes[2 * i + 1] << 4));
  }
}

HWY_INLINE void unpack_nibbles(const std::uint8_t* HWY_RESTRICT packed, std::size_t count,
                               std::uint8_t* HWY_RESTRICT codes) {
  for (std::size_t i = 0; i < (count + 1) / 2; ++i) {
    codes[2 * i] = packed[i] & 15;
    codes[2 * i + 1] = packed[i] >> 4;
  }
}

// Eight 3-bit codes fill three bytes. Each step below halves or doubles the gaps between them.

HWY_INLINE std::uint64_t close_gaps(std::uint64_t word) {
  word = (word | word >> 5) & 0x003f003f003f003f;
  word = (word | word >> 10) & 0x00000fff00000fff;
  return (word | word >> 20) & 0xffffff;
}

HWY_INLINE std::uint64_t open_gaps(std::uint64_t word) {
  word = (word & 0xfff) | (word & 0xfff000) << 20;
  word = (word | word << 10) & 0x003f003f003f003f;
  return (word | word << 5) & 0x0707070707070707;
}

/// `bits` is 4 or 3. `codes` must be padded with zeros to a multiple of 8.
HWY_INLINE void pack_codes(const std::uint8_t* HWY_RESTRICT codes, std::size_t count, unsigned bits,
                           std::uint8_t* HWY_RESTRICT packed) {
  if (bits == 4) return pack_nibbles(codes, count, packed);
  const auto pack_eight = [=](std::size_t group, std::size_t bytes) HWY_ATTR {
    std::uint64_t word = 0;
    std::memcpy(&word, codes + 8 * group, 8);
    word = close_gaps(word);
    std::memcpy(packed + 3 * group, &word, bytes);
  };
  for (std::size_t group = 0; group < count / 8; ++group) pack_eight(group, 3);
  if (count % 8 > 0) pack_eight(count / 8, (count % 8 * 3 + 7) / 8);
}

/// `bits` is 4 or 3. `codes` must have room for a multiple of 8.
HWY_INLINE void unpack_codes(const std::uint8_t* HWY_RESTRICT packed, std::size_t count,
                             unsigned bits, std::uint8_t* HWY_RESTRICT codes) {
  if (bits == 4) return unpack_nibbles(packed, count, codes);
  const auto unpack_eight = [=](std::size_t group, std::size_t bytes) HWY_ATTR {
    std::uint64_t word = 0;
    std::memcpy(&word, packed + 3 * group, bytes);
    word = open_gaps(word);
    std::memcpy(codes + 8 * group, &word, 8);
  };
  // A load of four bytes is much faster than one of three, and only the last group lacks a fourth.
  std::size_t group = 0;
  for (; 8 * group + 8 < count; ++group) unpack_eight(group, 4);
  unpack_eight(group, ((count - 8 * group) * 3 + 7) / 8);
}

// Vector versions of the functions in formulas.h.

template <typename D>
HWY_INLINE hn::Vec<D> limit_lanes(D d, hn::Vec<D> values) {
  return hn::Clamp(values, hn::Set(d, -kValueLimit), hn::Set(d, kValueLimit));
}

template <typename D>
HWY_INLINE hn::Vec<D> load_limited(D d, const float* from) {
  return limit_lanes(d, hn::LoadU(d, from));
}

template <typename D>
HWY_INLINE hn::Vec<D> grid_codes(D d, hn::Vec<D> values, MinMaxGrid grid) {
  const auto level = hn::Round(hn::Mul(limit_lanes(d, values), hn::Set(d, grid.scale)));
  return hn::Clamp(hn::Sub(level, hn::Set(d, grid.lowest)), hn::Zero(d), hn::Set(d, grid.top));
}

HWY_INLINE hn::Vec<Signed> magnitudes(Tag d, const float* from) {
  return hn::BitCast(Signed(), hn::Abs(hn::LoadU(d, from)));
}

template <typename D>
HWY_INLINE auto draws(D /*floats*/, std::uint32_t key, std::size_t first) {
  const hn::RebindToUnsigned<D> d;
  auto x = hn::Add(hn::Mul(hn::Iota(d, 0), hn::Set(d, kDrawStep)),
                   hn::Set(d, key + static_cast<std::uint32_t>(first) * kDrawStep));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, kDrawFirst));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(d, kDrawSecond));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
