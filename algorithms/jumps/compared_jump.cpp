#include "algorithms/jumps/compared_jump.h"

namespace rumor {

CallerState ComparedJump::offer(CallerState state, const Jump& live) {
  offered_ = live.size > last_step_.size ? live : last_step_;
  state.changes = {offered_.size};
  state.has_jump = guard_.is_intolerable(offered_);
  return state;
}

CallerState ComparedJump::offer(const CallerState& state) {
  if (guard_.limit() == 0) return offer(state, {});
  executor_.roll_back_if_non_finite();
  return offer(state, guard_.measure_live());
}

bool ComparedJump::accept(const CallerState& all) {
  last_step_ = {};
  const bool is_left_out = all.leaves_out(offered_.size);
  if (is_left_out) executor_.count(offered_);
  return is_left_out;
}

}  // namespace rumor
