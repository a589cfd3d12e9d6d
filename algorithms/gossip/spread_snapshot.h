#pragma once

#include <algorithm>

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// The rest of the snapshot that opens a link in mid-run.
///
/// Sent at once, a snapshot would hold up the link's next round, and with it the whole run. So each
/// round carries one piece of it, ahead of its diff. The receiver keeps those diffs until it has
/// the whole snapshot, and the link does not mix until then.
class SpreadSnapshot {
 public:
  static constexpr std::size_t kMostPieces = 32;

  /// Whether a snapshot of this model is large enough to be spread.
  static bool is_needed(const EngineContext& context) {
    return piece_bytes(context) < context.flat_bytes();
  }

  SpreadSnapshot() = default;
  explicit SpreadSnapshot(Bytes flat) : rest_(std::move(flat)) {}

  bool is_sent() const { return rest_.empty(); }

  SnapshotPiece take_piece(const EngineContext& context) {
    const std::size_t bytes = std::min(piece_bytes(context), rest_.size());
    SnapshotPiece piece = {{rest_.slice(0, bytes)}};
    rest_ = bytes < rest_.size() ? rest_.slice(bytes, rest_.size() - bytes) : Bytes();
    return piece;
  }

 private:
  static std::size_t piece_bytes(const EngineContext& context) {
    const std::size_t share = (context.layout().flat_size() / kMostPieces + 1) * sizeof(float);
    return std::max(share, context.least_snapshot_piece_bytes);
  }

  Bytes rest_;
};

}  // namespace rumor
