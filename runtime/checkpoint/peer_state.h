#pragma once

#include <span>
#include <vector>

#include "algorithms/node/executor.h"
#include "algorithms/node/requests.h"

namespace rumor {

/// The checkpoint of a Peer. docs/reference/file-formats.md gives its format.
struct PeerState {
  /// Copies a peer's state. If a live weight is not finite, it saves the published weights as live.
  static PeerState read(Executor& executor, RestoreRequest node_state);
  /// Throws InvalidArgument unless `bytes` are a whole checkpoint of these tensors. It allocates
  /// only what the tensors call for. It leaves out the memory of another algorithm or codec.
  static PeerState unpack(const EngineContext& context, std::span<const std::byte> bytes);

  /// Returns the checkpoint in `bytes` with another progress. Throws as `unpack` does.
  static std::vector<std::byte> with_progress(std::span<const std::byte> bytes,
                                              std::uint64_t progress);

  std::vector<std::byte> pack(const EngineContext& context) const;
  /// Restores all but `node_state`, which goes to the node as a request.
  void write(Executor& executor) const;

  RestoreRequest node_state;
  Bytes live;       ///< A flat copy. For a 16-bit tensor, it has the float32 master.
  Bytes published;  ///< A flat copy.
  /// One part per tensor, in its own type. It is empty except for buffers and for weights that are
  /// not float32. The optimizer may have changed 16-bit weights since their masters were last
  /// updated.
  Payload raw{};
  Bytes memory{};      ///< As in `Executor::read_memory`. If it is empty, all starts from zero.
  Bytes attachment{};  ///< As in BindingState.
};

}  // namespace rumor
