#pragma once

#include <span>
#include <vector>

#include "core/buffer/bytes.h"

// A diff is decoded in the memory that it was received into, which is cut at any byte.
namespace rumor {

/// Bytes that follow each other, but not in memory.
using Pieces = std::span<const Bytes>;

/// For a payload whose parts are in pieces: the number of pieces up to the end of each part.
/// Empty if each part is one piece.
using PartEnds = std::vector<std::size_t>;

inline std::size_t count_parts(const Payload& payload, const PartEnds& ends) {
  return ends.empty() ? payload.size() : ends.size();
}

Pieces pieces_of(const Payload& payload, const PartEnds& ends, std::size_t part);

/// A copy in one piece.
Bytes join_pieces(Pieces pieces);

/// No call may ask for more than `left()`.
class PieceReader {
 public:
  /// The pieces must outlive the reader.
  explicit PieceReader(Pieces pieces);

  std::size_t left() const { return left_; }
  /// The rest of the present piece.
  std::span<const std::byte> here() const;
  void skip(std::size_t count);
  void copy(void* to, std::size_t count);
  /// Up to that many bytes of the present piece, which share its memory.
  Bytes share(std::size_t most);

 private:
  Pieces pieces_;
  std::size_t offset_ = 0;
  std::size_t left_ = 0;
};

}  // namespace rumor
