#include "algorithms/allreduce/gradient_executor.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/allreduce/gradients.h"
#include "core/backend/cpu/loops.h"
#include "core/util/text.h"

namespace rumor {

namespace {

// A gradient has diverged if it is this many times every other peer's, and every recent one.
constexpr float kGradientOutlier = 1000;
constexpr float kPeakDecay = 0.99F;

}  // namespace

CallerState GradientExecutor::read_input(const Gradients& gradients, const Reading& reading) {
  std::vector<bool> used(context_.layout().weights().size(), true);
  if (guard_.limit() == 0) guard_.follow_weights();
  is_left_out_ = reading.skips_gradients;
  peak_ = {};
  if (gradients && !is_left_out_) read_gradients(*gradients, used);
  if (is_left_out_) used.clear();
  CallerState state = compared_jump_.offer({}, gradients ? Jump() : read_changes());
  state.gradients = {peak_.size};
  state.reduces_changes = !gradients;
  state.proposes = reducer_.offer(std::move(used), reading.round);
  state.out_of_sync =
      std::exchange(seen_rollbacks_, executor_.rollbacks()) != executor_.rollbacks();
  if (reading.takes_checksum) {
    const Window all = {0, context_.layout().flat_size()};
    state.checksum = executor_.backend().run({.published_window = all}).checksum;
  }
  return state;
}

// A diverged gradient would make all peers jump alike, so it must be caught before the mean.
Payload GradientExecutor::combine(const Subtree& subtree) {
  if (subtree.piece > 0) return reducer_.combine(subtree);
  const TopTwo& peaks = subtree.decision.caller_state.gradients;
  const float others = std::max(peaks.second, usual_peak_);
  const bool has_outlier = peaks.second > 0 && peaks.first > kGradientOutlier * others;
  usual_peak_ = std::max(kPeakDecay * usual_peak_, has_outlier ? peaks.second : peaks.first);
  if (has_outlier && context_.options.check_jumps && peaks.first == peak_.size && !is_left_out_) {
    leave_out(peak_.tensor, "dwarfs every other peer's");
    reducer_.withdraw();
  }
  return reducer_.combine(subtree);
}

bool GradientExecutor::align(const Result& result) {
  const bool has_jumped = compared_jump_.accept(result.caller_state);
  adopt_mean(executor_, result.payload);
  seen_rollbacks_ = executor_.rollbacks();
  return has_jumped;
}

Payload GradientExecutor::apply(const Gradients& gradients, const Payload& mean) {
  const std::vector<bool> has_mean = reducer_.apply(mean);
  const std::span<float> values = reducer_.gradient();
  if (!gradients) {
    const Bytes published = executor_.read_published();
    std::ranges::transform(published.as<float>(), values, values.begin(), std::plus());
    if (!cpu::all_finite(values))
      throw Error("the weights have overflowed. Training has diverged.");
    executor_.set_weights(values);
    is_captured_ = true;
    return {};
  }
  if (!is_left_out_) bad_gradients_ = 0;
  BoundGradients bound(executor_, *gradients);
  const Bytes flags(has_mean.size());
  for (std::size_t number = 0; number < has_mean.size(); ++number) {
    // No part of a gradient that was left out may reach this peer's optimizer.
    if (has_mean[number] || is_left_out_) bound.write(number, values);
    flags.data()[number] = static_cast<std::byte>(has_mean[number] ? 1 : 0);
  }
  return {flags};
}

void GradientExecutor::end_step() {
  if (!std::exchange(is_captured_, false)) {
    executor_.roll_back_if_non_finite();
    if (guard_.limit() > 0) {
      executor_.backend().read_live(reducer_.gradient());
      compared_jump_.on_step(guard_.distance_from_published(reducer_.gradient()));
    }
    executor_.backend().capture();
  }
  guard_.follow_weights();
  executor_.end_round(1);
}

// A gradient with NaN or Inf never leaves its peer, which takes the others' mean.
void GradientExecutor::read_gradients(std::span<const TensorView> views, std::vector<bool>& used) {
  std::optional<std::size_t> non_finite;
  {
    BoundGradients bound(executor_, views);
    for (std::size_t number = 0; number < views.size() && !non_finite; ++number) {
      used[number] = views[number].role == Role::kWeight;
      if (!used[number]) continue;
      const std::size_t tensor = context_.layout().weights()[number];
      const std::span<const float> values = bound.read(number, reducer_.gradient());
      if (!cpu::all_finite(values)) {
        non_finite = tensor;
      } else if (const float size = largest_magnitude(values); size > peak_.size) {
        peak_ = {size, tensor};
      }
    }
  }
  if (!non_finite) return;
  peak_ = {};
  leave_out(*non_finite, "holds NaN or Inf");
}

Jump GradientExecutor::read_changes() {
  for (const Codec& codec : context_.options.compression.codecs()) {
    if (!codec.traits().needs_gradients()) continue;
    throw InvalidArgument(cat("the codec ", codec.spec(), " works only on gradients. Call ",
                              "reduce_gradients() before the optimizer's step."));
  }
  const std::span<float> changes = reducer_.gradient();
  const Bytes published = executor_.read_published();
  executor_.backend().read_live(changes);
  std::ranges::transform(changes, published.as<float>(), changes.begin(), std::minus());
  if (cpu::all_finite(changes)) return find_peak(context_.layout(), changes);
  executor_.roll_back_if(
      executor_.backend().find_non_finite().value_or(context_.layout().weights()[0]));
  std::ranges::fill(changes, 0.0F);
  return {};
}

void GradientExecutor::leave_out(std::size_t tensor, std::string_view fault) {
  is_left_out_ = true;
  const std::string what =
      cat("the gradient of ", quote(context_.layout()[tensor].name), " ", fault);
  if (++bad_gradients_ >= kMaxBadGradients) {
    throw Error(cat(what, ". This peer's gradients have been unusable ", kMaxBadGradients,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
  executor_.warn(cat(what, ", so this peer's gradients are left out of the mean."));
}

}  // namespace rumor
