// The Executor's tasks under `allreduce`.

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/allreduce/gradients.h"
#include "algorithms/node/executor.h"
#include "core/backend/cpu/loops.h"
#include "core/util/text.h"

namespace rumor {
namespace {

void check_takes_changes(const Compression& compression) {
  for (const Codec& codec : compression.codecs()) {
    if (!codec.traits().steers()) continue;
    throw InvalidArgument(cat("the codec ", codec.spec(), " works only on gradients. Call ",
                              "reduce_gradients() before the optimizer's step."));
  }
}

}  // namespace

TaskResult Executor::perform(const StageTask& task) {
  TaskResult result;
  std::vector<bool> used(layout_.weights().size(), true);
  if (task.gradients) {
    stage_gradients(*task.gradients, used, result);
  } else {
    stage_changes();
  }
  result.caller_state.changes = !task.gradients;
  result.caller_state.proposes = reducer_->offer(std::move(used), task.round);
  result.caller_state.out_of_sync = std::exchange(staged_rollbacks_, rollbacks_) != rollbacks_;
  if (task.checks) {
    result.caller_state.digest =
        backend_->run({.published_window = {0, layout_.flat_size()}}).checksum;
  }
  return result;
}

TaskResult Executor::perform(const ShareTask& task) { return {reducer_->combine(task)}; }

TaskResult Executor::perform(const ApplyTask& task) {
  const std::vector<bool> has_mean = reducer_->apply(task.shares);
  const std::span<float> mean = reducer_->gradient();
  if (!task.gradients) {
    const Bytes published = read_published();
    std::ranges::transform(published.as<float>(), mean, mean.begin(), std::plus());
    if (!cpu::all_finite(mean)) throw Error("the weights have overflowed. Training has diverged.");
    backend_->write_published(mean);
    backend_->roll_back();
    is_captured_ = true;
    return {};
  }
  BoundGradients gradients(layout_, *backend_, views_, *task.gradients);
  const Bytes flags(has_mean.size());
  for (std::size_t number = 0; number < has_mean.size(); ++number) {
    // After NaN or Inf, none of this peer's own gradient may reach its optimizer.
    if (has_mean[number] || bad_gradients_ > 0) gradients.write(number, mean);
    flags.data()[number] = static_cast<std::byte>(has_mean[number] ? 1 : 0);
  }
  return {{flags}};
}

// A gradient with NaN or Inf never leaves its peer, which takes the others' mean.
void Executor::stage_gradients(std::span<const TensorView> views, std::vector<bool>& used,
                               TaskResult& result) {
  std::optional<std::size_t> bad;
  {
    BoundGradients gradients(layout_, *backend_, views_, views);
    for (std::size_t number = 0; number < views.size() && !bad; ++number) {
      used[number] = views[number].role == Role::kWeight;
      if (used[number] && !cpu::all_finite(gradients.read(number, reducer_->gradient()))) {
        bad = layout_.weights()[number];
      }
    }
  }
  bad_gradients_ = bad ? bad_gradients_ + 1 : 0;
  if (!bad) return;
  const std::string what = cat("the gradient of ", quote(layout_[*bad].name));
  if (bad_gradients_ >= kMaxBadGradients) {
    throw Error(cat(what, " has held NaN or Inf ", kMaxBadGradients,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
  result.warning = cat(what, " holds NaN or Inf, so this peer's is left out of the mean.");
  used.clear();
}

void Executor::stage_changes() {
  check_takes_changes(schedule_.compression());
  const std::span<float> changes = reducer_->gradient();
  const Bytes published = read_published();
  backend_->read_live(changes);
  std::ranges::transform(changes, published.as<float>(), changes.begin(), std::minus());
  if (cpu::all_finite(changes)) return;
  roll_back_if(backend_->find_non_finite().value_or(layout_.weights()[0]));
  std::ranges::fill(changes, 0.0F);
}

}  // namespace rumor
