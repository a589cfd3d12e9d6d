#include "algorithms/jumps/withheld_jump.h"

#include <algorithm>
#include <utility>

namespace rumor {

void WithheldJump::before_pass(const JumpReport& neighbours, std::uint64_t round,
                               std::uint64_t lag) {
  executor_.roll_back_if_due();
  if (!std::exchange(has_measured_, true)) guard_.follow_weights();
  guard_.allow(neighbours.limit);
  if (neighbours.withheld > 0 && !executor_.backend().find_non_finite())
    change_ = guard_.measure_live().size;
  if (std::exchange(has_unmeasured_jump_, false)) return measure_jump(round);
  if (!pending_) return;
  pending_->answer = std::max({pending_->answer, neighbours.withheld, neighbours.change});
  if (settle(*pending_, round, lag)) pending_.reset();
}

float WithheldJump::usual_limit() const {
  if (executor_.has_recent_jump() && lowered_limit_ > 0) return lowered_limit_;
  return guard_.limit() > 0 ? guard_.limit() : INFINITY;
}

JumpReport WithheldJump::after_pass(std::uint64_t round, bool has_withheld) {
  if (has_withheld && !pending_) {
    has_unmeasured_jump_ = executor_.is_released();
    if (!has_unmeasured_jump_) measure_jump(round);
  }
  guard_.follow_weights();
  return {guard_.limit(), pending_ ? pending_->size : 0, std::exchange(change_, 0)};
}

void WithheldJump::measure_jump(std::uint64_t round) {
  executor_.roll_back_if_non_finite();
  pending_ = {round, guard_.measure_live().size, executor_.rollbacks()};
}

void WithheldJump::allow_snapshot(const Bytes& flat) {
  const Bytes copy = to_bytes(text_of(flat.as()));
  guard_.allow(2 * guard_.distance_from_published(copy.as<float>()).size);
}

// The weights have taken more steps since they were withheld, so this measures them again.
bool WithheldJump::settle(const Pending& pending, std::uint64_t round, std::uint64_t lag) {
  executor_.roll_back_if_non_finite();
  if (executor_.rollbacks() != pending.rollbacks) return true;
  const Jump jump = guard_.measure_live();
  const std::uint64_t waited = round - pending.round;
  const float per_round = std::max(pending.size, jump.size / static_cast<float>(waited + 1));
  if (JumpGuard::dwarfs(per_round, pending.answer)) {
    // The report and the answer each take up to `lag + 1` rounds.
    if (waited < 2 * (lag + 1)) return false;
    // Without an answer, as from neighbours that take no steps, only the size of the jump can tell.
    if (pending.answer > 0 || guard_.is_intolerable(jump)) {
      // A diverging peer does harm well below the usual limit, each time before it jumps again.
      lowered_limit_ = std::min(usual_limit(), JumpGuard::kTolerance * pending.answer);
      executor_.roll_back(jump);
      return true;
    }
  }
  lowered_limit_ = 0;
  guard_.allow(2 * jump.size);
  return true;
}

}  // namespace rumor
