#include "algorithms/jumps/withheld_jump.h"

#include <utility>

namespace rumor {

void WithheldJump::before_pass(const JumpReport& neighbours, std::uint64_t heard_round) {
  if (!std::exchange(has_measured_, true)) guard_.follow_weights();
  guard_.allow(neighbours.limit);
  if (pending_ && pending_->round <= heard_round)
    settle(*std::exchange(pending_, std::nullopt), neighbours.withheld);
}

JumpReport WithheldJump::after_pass(std::uint64_t round, bool has_withheld) {
  if (has_withheld && !pending_) {
    executor_.roll_back_if_non_finite();
    pending_ = {round, guard_.measure_live().size, executor_.rollbacks()};
  }
  guard_.follow_weights();
  return {guard_.limit(), pending_ ? pending_->size : 0};
}

void WithheldJump::allow_snapshot(const Bytes& flat) {
  const Bytes copy = to_bytes(text_of(flat.as()));
  guard_.allow(2 * guard_.distance_from_published(copy.as<float>()).size);
}

// The weights have taken another step since they were withheld, so this measures them again.
void WithheldJump::settle(const Pending& pending, float neighbours_jump) {
  executor_.roll_back_if_non_finite();
  if (executor_.rollbacks() != pending.rollbacks) return;
  const Jump jump = guard_.measure_live();
  if (pending.size <= JumpGuard::kTolerance * neighbours_jump || !guard_.is_intolerable(jump))
    return guard_.allow(2 * jump.size);
  executor_.roll_back(jump);
}

}  // namespace rumor
