#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/buffer/pieces.h"
#include "core/codec/codec.h"

// A segment is a run of encoded blocks. It starts with one bit per block, which says whether that
// block is present. The bits go lowest first, and are padded with zeros to a whole byte. The
// present blocks follow. An absent block is all zero.
namespace rumor {

struct Block {
  std::size_t tensor;
  std::size_t offset;  ///< Where it starts in its tensor, in logical order.
  std::size_t count;
  std::size_t flat;      ///< Where it starts in a flat copy.
  std::size_t rows = 1;  ///< As in BlockContext.
  /// The distance in values to the next block of its round, for prefetching.
  std::size_t ahead = 0;
  std::size_t state = 0;  ///< Where its state starts in `EncodeContext::states`.

  std::span<float> state_in(std::span<float> states, const BlockCodec& codec) const {
    return states.subspan(state, codec.state_size(count, rows));
  }
  BlockContext context(const EncodeContext& round, const BlockCodec& codec) const {
    return {block_key(round.key, flat), round.round, rows, state_in(round.states, codec)};
  }
};

/// Cuts a tensor into blocks. The tensor has `count` values, and starts at `flat` in a flat copy.
/// Throws InvalidArgument if a block would be too long for its indices.
std::vector<Block> cut_blocks(const Codec& codec, std::size_t tensor, std::size_t count,
                              std::size_t flat, std::size_t rows = 1);

/// Lays out the blocks' states from `start` on, and returns where they end.
std::size_t place_states(const BlockCodec& codec, std::span<Block> blocks, std::size_t start);

inline std::size_t presence_bytes(std::size_t blocks) { return (blocks + 7) / 8; }

inline bool is_present(const std::byte* segment, std::size_t block) {
  return (std::to_integer<unsigned>(segment[block / 8]) >> (block % 8) & 1) != 0;
}

inline void mark_present(std::byte* segment, std::size_t block) {
  segment[block / 8] |= std::byte{1} << (block % 8);
}

std::size_t max_segment_bytes(const BlockCodec& codec, std::span<const Block> blocks);

[[nodiscard]] bool is_valid_segment(const BlockCodec& codec, std::span<const Block> blocks,
                                    Pieces segment);

class SegmentWriter {
 public:
  /// `out` must have room for `max_segment_bytes`.
  SegmentWriter(const BlockCodec& codec, std::size_t blocks, std::byte* out);

  /// Encodes the next block and returns its bytes, or null if it is absent.
  const std::byte* add(std::span<const float> values, const BlockContext& context);
  /// Like `add`, and also updates the block's state.
  const std::byte* add_and_remember(std::span<const float> values, const Block& block,
                                    const EncodeContext& context);
  /// Where the next block goes.
  std::byte* end() const { return out_ + size_; }
  /// Marks the next block as present, and returns the memory for it. The caller encodes it there.
  std::byte* reserve(std::size_t bytes);
  /// Leaves the next block out.
  void skip() { ++index_; }
  std::size_t size() const { return size_; }

 private:
  const BlockCodec* codec_;
  std::byte* out_;
  std::size_t size_;
  std::size_t index_ = 0;
};

/// Reads a segment in place. It copies a block only if that block spans two pieces.
class SegmentReader {
 public:
  /// The segment must be long enough for its presence bits, and must outlive the reading.
  void open(const BlockCodec& codec, std::size_t blocks, Pieces segment);

  /// Returns the next block, which has `count` values, or null if it is absent. The pointer is
  /// valid until the next call. After a block that is present, call `pass` with its size.
  const std::byte* next(std::size_t count) { return view(count).value_or(Run()).data(); }
  void pass(std::size_t bytes) { reader_.skip(bytes); }
  /// Adds the next block to `target`. `ahead` is as for `BlockCodec::decode_add`.
  void add_to(std::span<float> target, std::size_t ahead);
  /// Like `add_to`, for a block that was encoded with values that the peers agreed on. Returns the
  /// block as `next` does.
  const std::byte* add_agreed(std::span<const float> agreed, std::span<float> target);
  /// Returns the bytes of the next block, and passes them. They are empty if the block is absent.
  std::span<const std::byte> take(std::size_t count);
  /// Reads all blocks. Returns whether they are well-formed, and no bytes are left over.
  bool check(std::span<const Block> blocks);

 private:
  using Run = std::span<const std::byte>;
  std::optional<Run> view(std::size_t count);

  const BlockCodec* codec_ = nullptr;
  PieceReader reader_{{}};
  std::vector<std::byte> presence_;
  std::vector<std::byte> seam_;
  std::size_t index_ = 0;
};

}  // namespace rumor
