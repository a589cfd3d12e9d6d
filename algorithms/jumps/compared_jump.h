#pragma once

#include "algorithms/jumps/jump_guard.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// Keeps a diverging peer's weights out of a collective.
///
/// Each caller says how far its weights have moved. If one has jumped and no other has, the root
/// leaves that one out of the mean. Only tasks may call this.
class ComparedJump {
 public:
  /// The references must outlive this.
  ComparedJump(Executor& executor, JumpGuard& guard) : executor_(executor), guard_(guard) {}

  /// The last step has changed the weights by this much, and no other peer knows of it yet.
  void on_step(const Jump& change) { last_step_ = change; }

  /// Adds this peer's part to what it tells the others. `live` is how far the live weights are from
  /// the published ones.
  CallerState offer(CallerState state, const Jump& live);
  /// The same, but it measures the live weights.
  CallerState offer(const CallerState& state);

  /// The collective's mean replaces the weights. Returns whether it has left this peer out, which
  /// counts as a rollback.
  bool accept(const CallerState& all);

 private:
  Executor& executor_;
  JumpGuard& guard_;
  Jump last_step_;
  Jump offered_;
};

}  // namespace rumor
