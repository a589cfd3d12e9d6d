#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/buffer/bytes.h"
#include "core/codec/builtin/formulas.h"

// Helpers that codecs use to pack and check their bytes.
namespace rumor {

inline std::size_t bytes_for(std::size_t bits) { return (bits + 7) / 8; }

/// Packs fields of up to 32 bits, lowest bit first.
class BitWriter {
 public:
  explicit BitWriter(std::byte* out) : out_(out) {}

  void put(std::uint32_t field, unsigned width) {
    pending_ |= std::uint64_t{field} << bits_;
    bits_ += width;
    if (bits_ < 32) return;
    store(out_, static_cast<std::uint32_t>(pending_));
    out_ += 4;
    pending_ >>= 32;
    bits_ -= 32;
  }

  /// Pads with zeros to a whole byte, and returns a pointer past the last byte.
  std::byte* finish() {
    for (std::size_t i = 0; i < bytes_for(bits_); ++i) *out_++ = std::byte(pending_ >> (8 * i));
    return out_;
  }

 private:
  std::byte* out_;
  std::uint64_t pending_ = 0;
  unsigned bits_ = 0;
};

/// Reads what BitWriter wrote. It never reads a byte that it does not need.
class BitReader {
 public:
  explicit BitReader(const std::byte* from) : from_(from) {}

  std::uint32_t get(unsigned width) {
    for (; bits_ < width; bits_ += 8) pending_ |= std::to_integer<std::uint64_t>(*from_++) << bits_;
    const auto field = static_cast<std::uint32_t>(pending_ & ((std::uint64_t{1} << width) - 1));
    pending_ >>= width;
    bits_ -= width;
    return field;
  }

 private:
  const std::byte* from_;
  std::uint64_t pending_ = 0;
  unsigned bits_ = 0;
};

/// Whether all `count` packed floats have a magnitude of at most `limit`, and none is NaN.
inline bool are_within(const std::byte* floats, std::size_t count, float limit) {
  std::uint32_t beyond = 0;
  for (std::size_t i = 0; i < count; ++i) {
    beyond |= magnitude_bits(limit) - magnitude_bits(load<float>(floats + i * sizeof(float)));
  }
  return beyond >> 31 == 0;
}

/// `BlockCodec::measure` for a block of `size` bytes that starts with `scales` floats. A scale may
/// exceed kValueLimit, as a norm does.
inline std::optional<std::size_t> measure_scaled(std::span<const std::byte> bytes, std::size_t size,
                                                 std::size_t scales) {
  const bool sound = bytes.size() >= size && are_within(bytes.data(), scales, 0x1p112F);
  return sound ? std::optional(size) : std::nullopt;
}

inline bool are_all_zero(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

/// An uninitialized scratch array. It is on the stack if it is no longer than a default block.
template <typename T>
class Room {
 public:
  explicit Room(std::size_t count) : count_(count) {
    if (count > near_.size()) far_ = std::make_unique_for_overwrite<T[]>(count);
  }

  T* data() { return far_ ? far_.get() : near_.data(); }
  std::span<T> all() { return {data(), count_}; }
  T& operator[](std::size_t index) { return data()[index]; }

 private:
  std::size_t count_;
  std::unique_ptr<T[]> far_;
  std::array<T, 2048> near_;
};

}  // namespace rumor
