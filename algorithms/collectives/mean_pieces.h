#pragma once

#include <optional>

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"
#include "core/backend/window.h"

// A large mean travels in pieces. A peer passes each piece on as soon as it has it, so all links of
// the tree work at once, in both directions.
//
// A piece of the tensors is a window of their flat copy, and the last piece also has the buffers. A
// piece of the gradients is a run of segments, and the first piece also has the presence bits.
namespace rumor {

std::size_t count_pieces(const EngineContext& context, PayloadKind kind);

/// The values of a flat copy that are in that piece of the tensors.
Window values_of_piece(const EngineContext& context, std::size_t piece);
/// The segments, among `Schedule::all_segments`, that are in that piece of the gradients.
Window segments_of_piece(const EngineContext& context, std::size_t piece);

/// Turns the weights of a piece into its first part, in the option `average_codec`.
Bytes encode_piece(const EngineContext& context, const Bytes& values);
/// Needs a valid part.
void decode_piece(const EngineContext& context, const Bytes& part, std::span<float> values);
[[nodiscard]] bool is_valid_piece(const EngineContext& context, const Bytes& part,
                                  std::size_t piece);

/// Adds the next valid piece of a final mean to `whole`, which becomes the payload of a Result.
void append_piece(const EngineContext& context, const PartialMean& piece, Payload& whole);

}  // namespace rumor
