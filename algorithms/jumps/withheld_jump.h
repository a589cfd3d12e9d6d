#pragma once

#include <optional>

#include "algorithms/jumps/jump_guard.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// Keeps a diverging peer's weights from reaching its neighbours.
///
/// The back end withholds each block whose diff passes the limit, and the round's publication says
/// how large the jump was. Once the neighbours' publications of that round are here, the peer knows
/// whether they jumped too. If so, training just is like that, and the blocks go out at their next
/// turn. If not, the peer rolls back as it does after NaN. Only tasks may call this.
class WithheldJump {
 public:
  /// The references must outlive this.
  WithheldJump(Executor& executor, JumpGuard& guard) : executor_(executor), guard_(guard) {}

  /// Call before a round's pass, with the greatest of the neighbours' reports of `heard_round`.
  void before_pass(const JumpReport& neighbours, std::uint64_t heard_round);
  /// For `RoundPlan::jump_limit`.
  float limit() const { return guard_.limit() > 0 ? guard_.limit() : INFINITY; }
  /// Call after the pass that publishes `round`. Returns the report for the neighbours.
  JumpReport after_pass(std::uint64_t round, bool has_withheld);

  /// This peer may be pulled toward a neighbour's snapshot.
  void allow_snapshot(const Bytes& flat);

 private:
  struct Pending {
    std::uint64_t round = 0;
    float size = 0;
    std::uint64_t rollbacks = 0;
  };

  void settle(const Pending& pending, float neighbours_jump);

  Executor& executor_;
  JumpGuard& guard_;
  std::optional<Pending> pending_;
  bool has_measured_ = false;
};

}  // namespace rumor
