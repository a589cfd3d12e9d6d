#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/codec/block_codec.h"

// Shared parts of the codecs that send selected values with their indices.
namespace rumor {

using Indices = std::span<const std::uint32_t>;

/// Writes the indices, in order, of the `kept` largest magnitudes, and returns how many. Ties go to
/// the earlier value, and zeros are left out. `indices` needs room for all values.
std::size_t pick_largest(std::span<const float> values, std::size_t kept, std::uint32_t* indices);
/// Keeps only the indices with the `kept` largest magnitudes, and returns how many are left.
std::size_t keep_largest(std::span<const float> values, std::size_t kept,
                         std::span<std::uint32_t> indices);

/// A list of one or more rising indices below `count`. It is stored as their number and their
/// Elias-Fano code, which takes about 2 + log2(count / number) bits per index.
struct IndexList {
  /// The most bytes that a list of up to `kept` indices takes.
  static std::size_t max_bytes(std::size_t kept, std::size_t count);
  /// Returns a pointer past the last byte written.
  static std::byte* write(Indices indices, std::size_t count, std::byte* out);
  /// Opens the list at the front of `bytes`. Returns nothing if it is malformed, or has more than
  /// `most` indices.
  static std::optional<IndexList> check(std::span<const std::byte> bytes, std::size_t count,
                                        std::size_t most);
  /// Opens a list that has passed `check`.
  static IndexList open(const std::byte* from, std::size_t count);

  /// Returns false if the indices do not rise, or if there are too few.
  bool read(std::uint32_t* indices) const;

  const std::byte* code;
  std::size_t count;
  std::size_t kept;
  std::size_t bytes;  ///< Its size, including the number of indices.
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
  /// Chooses the values to send, with the contract of `pick_largest`.
  virtual std::size_t pick(std::span<const float> values, const BlockContext& context,
                           std::uint32_t* indices) const = 0;
};

/// Reads the option `ratio`, which is the fraction of a block's values that is sent.
inline double take_ratio(CodecSpec& spec) { return spec.take_number("ratio", 0.01, 1e-6, 1); }

}  // namespace rumor
