#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/backend/backend.h"

namespace rumor {

class Group;

/// What passes between a `Gossip` and its engine besides the tensors. The binding may touch it only
/// between calls, and the engine only during them.
///
/// An *attachment* holds tensors that do not fit the layout, because they are sparse, or may have
/// any shape. The engine only carries its bytes.
struct BindingState {
  static constexpr std::size_t kMaxAttachmentBytes = std::size_t{64} << 20;

  // The binding sets these.

  /// It travels with the starting weights, so every peer ends up with the first peer's.
  Bytes start_attachment;
  /// The first peer's travels with an average. A checkpoint holds the peer's own.
  Bytes attachment;
  /// If this is set, device memory comes from it, so that the program and Rumor share one pool.
  DeviceAllocator allocator;
  /// How many of a launcher's ranks, one after the other, make up each peer.
  std::size_t ranks_per_peer = 1;
  /// If this is set, its ranks hold the tensors, and the peer has only their descriptions.
  std::shared_ptr<Group> group;
  /// The step at which the run begins, if this is its first peer.
  std::uint64_t first_step = 0;
  /// The sum of the magnitudes of this peer's first gradient, and the sum of its values.
  std::optional<std::array<double, 2>> first_gradient;
  /// Whether the next resync only repairs this peer's weights, and follows no load.
  bool resync_is_repair = false;

  // The engine sets these, and the binding clears them.

  bool has_new_start_attachment = false;
  /// The attachment of the last average, or of the checkpoint that was loaded.
  std::optional<Bytes> received_attachment;
  /// This peer has taken the weights of a run that was under way.
  bool has_joined = false;
  /// The peer that gave them was waiting in a collective, which now also waits for this one.
  bool is_awaited = false;
};

}  // namespace rumor
