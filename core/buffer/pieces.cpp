#include "core/buffer/pieces.h"

#include <algorithm>

namespace rumor {

Pieces pieces_of(const Payload& payload, const PartEnds& ends, std::size_t part) {
  if (ends.empty()) return {&payload[part], 1};
  return Pieces(payload).first(ends[part]).subspan(part == 0 ? 0 : ends[part - 1]);
}

Bytes join_pieces(Pieces pieces) {
  PieceReader reader(pieces);
  Bytes whole(reader.left());
  reader.copy(whole.data(), whole.size());
  return whole;
}

PieceReader::PieceReader(Pieces pieces) : pieces_(pieces) {
  for (const Bytes& piece : pieces) left_ += piece.size();
  skip(0);
}

std::span<const std::byte> PieceReader::here() const {
  return pieces_.empty() ? std::span<std::byte>() : pieces_[0].as().subspan(offset_);
}

void PieceReader::skip(std::size_t count) {
  left_ -= count;
  offset_ += count;
  for (; !pieces_.empty() && offset_ >= pieces_[0].size(); pieces_ = pieces_.subspan(1)) {
    offset_ -= pieces_[0].size();
  }
}

void PieceReader::copy(void* to, std::size_t count) {
  auto* out = static_cast<std::byte*>(to);
  while (count > 0) {
    const auto run = here().first(std::min(count, here().size()));
    out = std::ranges::copy(run, out).out;
    count -= run.size();
    skip(run.size());
  }
}

Bytes PieceReader::share(std::size_t most) {
  Bytes shared = pieces_[0].slice(offset_, std::min(most, here().size()));
  skip(shared.size());
  return shared;
}

}  // namespace rumor
