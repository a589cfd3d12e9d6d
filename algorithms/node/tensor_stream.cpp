#include "algorithms/node/tensor_stream.h"

#include <algorithm>
#include <utility>

#include "algorithms/node/bootstrap_tensors.h"
#include "core/buffer/checksum.h"

namespace rumor {

std::vector<TensorPiece> cut_into_pieces(const EngineContext& context, Payload& parts) {
  const std::size_t step = context.piece_bytes();
  std::vector<TensorPiece> pieces;
  if (total_size(parts) <= 2 * step) return pieces;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const Bytes bytes = std::exchange(parts[part], {});
    const std::uint64_t sum = checksum(bytes.as());
    for (std::size_t offset = 0; offset < bytes.size(); offset += step)
      pieces.push_back(
          {0, part, offset, sum, {bytes.slice(offset, std::min(step, bytes.size() - offset))}});
  }
  return pieces;
}

void OutgoingTensors::send(Rank to, TensorPiece piece, Outbox& outbox) {
  piece.number = pieces_++;
  parts_.insert(piece.part);
  outbox.push_back({to, std::move(piece)});
}

void OutgoingTensors::send(Rank to, Tensors tensors, Outbox& outbox) {
  tensors.pieces = std::exchange(*this, {}).pieces_;
  outbox.push_back({to, std::move(tensors)});
}

void IncomingTensors::add(const EngineContext& context, Rank from, const TensorPiece& piece) {
  if (piece.number == 0) *this = {};
  const auto [place, is_new] = parts_.try_emplace(piece.part);
  Bytes& part = place->second;
  const bool is_in_turn = piece.number == pieces_++ && is_new == (missing_ == 0);
  if (is_in_turn && is_new) {
    part = Bytes(*size_of_part(context, piece.part));
    missing_ = part.size();
    last_part_ = piece.part;
  }
  if (!is_in_turn || piece.part != last_part_ || piece.offset != part.size() - missing_)
    throw Violation{from, "sent a piece of the starting weights out of turn"};
  std::ranges::copy(piece.payload[0].as(), part.data() + piece.offset);
  missing_ -= piece.payload[0].size();
  bytes_ += piece.payload[0].size();
}

// A sender that has given up a stream ends it with a message that names no pieces.
void IncomingTensors::complete(Rank from, Tensors& tensors) {
  const IncomingTensors stream = std::exchange(*this, {});
  if (tensors.pieces == 0) return;
  if (tensors.pieces != stream.pieces_ || stream.missing_ > 0 || tensors.payload.empty())
    throw Violation{from, "left out a piece of the starting weights"};
  for (const auto& [index, part] : stream.parts_) tensors.payload[index] = part;
}

}  // namespace rumor
