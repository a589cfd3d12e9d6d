#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/codec/block_codec.h"

// What the codecs that send some values by their indices share.
namespace rumor {

using Indices = std::span<const std::uint32_t>;

/// Writes the indices, in order, of the `kept` largest magnitudes, and returns how many. Ties go to
/// the earlier value, and zeros are left out. `indices` needs room for all values.
std::size_t pick_largest(std::span<const float> values, std::size_t kept, std::uint32_t* indices);
/// Keeps those of the indices that have the `kept` largest magnitudes, and returns how many.
std::size_t keep_largest(std::span<const float> values, std::size_t kept,
                         std::span<std::uint32_t> indices);

/// One or more rising indices below `count`, as their number and their Elias-Fano code: about
/// 2 + log2(count / number) bits each.
struct IndexList {
  /// The most for any list of up to `kept`.
  static std::size_t max_bytes(std::size_t kept, std::size_t count);
  /// Returns the end.
  static std::byte* write(Indices indices, std::size_t count, std::byte* out);
  /// The list at the front of `bytes`, unless it is malformed or has more than `most`.
  static std::optional<IndexList> check(std::span<const std::byte> bytes, std::size_t count,
                                        std::size_t most);
  /// Of a list that has passed.
  static IndexList open(const std::byte* from, std::size_t count);

  /// Returns false if they do not rise, or are too few.
  bool read(std::uint32_t* indices) const;

  const std::byte* code;
  std::size_t count;
  std::size_t kept;
  std::size_t bytes;  ///< With the number.
};

/// A codec whose block is an IndexList, then those values as float32.
class SparseCodec : public BlockCodec {
 public:
  using BlockCodec::BlockCodec;

  std::size_t max_bytes(std::size_t count) const final;
  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const final;
  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const final;
  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const final;

 private:
  virtual std::size_t most_kept(std::size_t count) const = 0;
  /// As `pick_largest`.
  virtual std::size_t pick(std::span<const float> values, const BlockContext& context,
                           std::uint32_t* indices) const = 0;
};

/// The option `ratio`: the share of a block's values that is sent.
inline double take_ratio(CodecSpec& spec) { return spec.take_number("ratio", 0.01, 1e-6, 1); }

}  // namespace rumor
