#pragma once

#include <span>
#include <vector>

#include "core/buffer/bytes.h"

// A diff is decoded right in the buffers that received it, and those may be cut at any byte.
namespace rumor {

/// One sequence of bytes, in several pieces of memory.
using Pieces = std::span<const Bytes>;

/// Says where the parts end in a payload whose parts come in pieces. Entry i is the number of
/// pieces up to the end of part i. It is empty if each part is one piece.
using PartEnds = std::vector<std::size_t>;

inline std::size_t count_parts(const Payload& payload, const PartEnds& ends) {
  return ends.empty() ? payload.size() : ends.size();
}

Pieces pieces_of(const Payload& payload, const PartEnds& ends, std::size_t part);

/// Copies the pieces into one.
Bytes join_pieces(Pieces pieces);

/// Reads pieces as one sequence. No call may ask for more than `left()` bytes.
class PieceReader {
 public:
  /// The pieces must outlive the reader.
  explicit PieceReader(Pieces pieces);

  std::size_t left() const { return left_; }
  /// The unread rest of the current piece.
  std::span<const std::byte> here() const;
  void skip(std::size_t count);
  void copy(void* to, std::size_t count);
  /// Reads up to that many bytes of the current piece, without copying them.
  Bytes share(std::size_t most);

 private:
  Pieces pieces_;
  std::size_t offset_ = 0;
  std::size_t left_ = 0;
};

}  // namespace rumor
