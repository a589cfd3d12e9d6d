#pragma once

#include <set>
#include <vector>

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"

// Large starting weights travel as a stream of pieces, and a Tensors message ends the stream. At
// the start of a run, each peer passes the pieces on as they arrive, so a deep tree takes hardly
// longer than one hop.
namespace rumor {

/// If the starting weights are large, this empties their parts and returns those as pieces.
std::vector<TensorPiece> cut_into_pieces(const EngineContext& context, Payload& parts);

/// The sending end of a stream.
class OutgoingTensors {
 public:
  /// The parts of which it has sent pieces.
  const std::set<std::size_t>& parts() const { return parts_; }

  void send(Rank to, TensorPiece piece, Outbox& outbox);
  /// Ends the stream.
  void send(Rank to, Tensors tensors, Outbox& outbox);

 private:
  std::uint64_t pieces_ = 0;
  std::set<std::size_t> parts_;
};

/// The receiving end of a stream. Its methods throw Violation if a piece is missing.
class IncomingTensors {
 public:
  /// The bytes that have arrived so far.
  std::size_t bytes() const { return bytes_; }

  /// The piece must be valid.
  void add(const EngineContext& context, Rank from, const TensorPiece& piece);
  /// Puts the parts that came in pieces into the message that ends the stream.
  void complete(Rank from, Tensors& tensors);

 private:
  std::uint64_t pieces_ = 0;
  std::size_t bytes_ = 0;
  std::map<std::size_t, Bytes> parts_;
  std::size_t last_part_ = 0;
  std::size_t missing_ = 0;  // The bytes that the last part still lacks.
};

}  // namespace rumor
