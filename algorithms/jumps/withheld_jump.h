#pragma once

#include <optional>

#include "algorithms/jumps/jump_guard.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// Keeps a diverging peer's weights from reaching its neighbours.
///
/// The back end withholds each block whose diff passes the limit, and the round's publication says
/// how large the jump was. The neighbours answer with their own largest changes. If those are of a
/// like size, training just is like that, and the blocks go out at their next turn. If not, the
/// peer rolls back as it does after NaN. It sends no change until it knows. Only tasks may call
/// this.
class WithheldJump {
 public:
  /// The references must outlive this.
  WithheldJump(Executor& executor, JumpGuard& guard) : executor_(executor), guard_(guard) {}

  /// Call before the pass that publishes `round`, with the neighbours' latest reports merged.
  /// `lag` is how many rounds a neighbour may be behind.
  void before_pass(const JumpReport& neighbours, std::uint64_t round, std::uint64_t lag);
  /// For `RoundPlan::jump_limit`.
  float limit() const { return pending_ ? 0 : usual_limit(); }
  /// Call after the pass that publishes `round`. Returns the report for the neighbours.
  JumpReport after_pass(std::uint64_t round, bool has_withheld);

  /// This peer may be pulled toward a neighbour's snapshot.
  void allow_snapshot(const Bytes& flat);

 private:
  struct Pending {
    std::uint64_t round = 0;
    float size = 0;
    std::uint64_t rollbacks = 0;
    float answer = 0;  // The largest change of any neighbour since.
  };

  float usual_limit() const;
  void measure_jump(std::uint64_t round);
  /// Returns false if it must wait for more answers.
  bool settle(const Pending& pending, std::uint64_t round, std::uint64_t lag);

  Executor& executor_;
  JumpGuard& guard_;
  std::optional<Pending> pending_;
  float lowered_limit_ = 0;  // It holds for a while after a rollback.
  float change_ = 0;         // For the next report.
  bool has_measured_ = false;
  bool has_unmeasured_jump_ = false;  // The last pass found it after the user's step had returned.
};

}  // namespace rumor
