#pragma once

#include "algorithms/node/executor.h"
#include "algorithms/node/messages.h"

// The tensor work of the bootstrap.
//
// Starting weights have one part per tensor, in its own type. A part is empty where the receiver is
// to keep its own values. Then follows a flat copy of each state buffer that is given to joiners,
// or an empty part if it is all zero. The binding's start attachment may follow as one more part.
namespace rumor {

/// One checksum per tensor and one of the start attachment, as the payload of a TensorsRequest.
Payload checksum_tensors(Executor& executor);

/// The starting weights for a peer that sent these checksums. Without checksums, they include all
/// tensors but the frozen ones. The live weights must be finite. While the run is `founding`, all
/// state is still zero.
Payload serve_starting_weights(const EngineContext& context, Executor& executor,
                               const Payload& checksums, bool founding);

/// Adds the start attachment to the parts, if the peer that sent these checksums has another.
void add_start_attachment(Executor& executor, const Payload& checksums, Payload& parts);

/// The first frozen tensor that differs from those of the peer that sent these checksums.
std::optional<std::size_t> find_differing_frozen(Executor& executor, const Payload& checksums);

/// Takes valid starting weights as this peer's live and published weights. An empty payload keeps
/// all of this peer's own. Throws InvalidArgument if a weight is then not finite.
void load_starting_weights(const EngineContext& context, Executor& executor,
                           const Tensors& tensors);

/// The size of that part, unless it is empty. Returns nothing if there is no such part.
std::optional<std::size_t> size_of_part(const EngineContext& context, std::size_t part);

[[nodiscard]] bool is_valid_tensor_piece(const EngineContext& context, const TensorPiece& piece);
[[nodiscard]] bool are_valid_starting_weights(const EngineContext& context, const Payload& parts);

}  // namespace rumor
