#include "algorithms/allreduce/gradient_executor.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/allreduce/gradients.h"
#include "core/backend/cpu/loops.h"
#include "core/util/text.h"

namespace rumor {

GradientExecutor::Input GradientExecutor::read_input(const Gradients& gradients,
                                                     std::uint64_t round, bool takes_checksum) {
  Input input;
  std::vector<bool> used(context_.layout().weights().size(), true);
  if (gradients) {
    input.warning = read_gradients(*gradients, used);
  } else {
    read_changes();
  }
  input.state.reduces_changes = !gradients;
  input.state.proposes = reducer_.offer(std::move(used), round);
  input.state.out_of_sync =
      std::exchange(seen_rollbacks_, executor_.rollbacks()) != executor_.rollbacks();
  if (takes_checksum) {
    const Window all = {0, context_.layout().flat_size()};
    input.state.checksum = executor_.backend().run({.published_window = all}).checksum;
  }
  return input;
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
  BoundGradients bound(executor_, *gradients);
  const Bytes flags(has_mean.size());
  for (std::size_t number = 0; number < has_mean.size(); ++number) {
    // After NaN or Inf, none of this peer's own gradient may reach its optimizer.
    if (has_mean[number] || bad_gradients_ > 0) bound.write(number, values);
    flags.data()[number] = static_cast<std::byte>(has_mean[number] ? 1 : 0);
  }
  return {flags};
}

void GradientExecutor::end_step() {
  if (!std::exchange(is_captured_, false)) {
    executor_.roll_back_if_non_finite();
    executor_.backend().capture();
  }
  executor_.count_clean_round(1);
}

// A gradient with NaN or Inf never leaves its peer, which takes the others' mean. Returns a warning
// then.
std::optional<std::string> GradientExecutor::read_gradients(std::span<const TensorView> views,
                                                            std::vector<bool>& used) {
  const Layout& layout = context_.layout();
  std::optional<std::size_t> bad;
  {
    BoundGradients bound(executor_, views);
    for (std::size_t number = 0; number < views.size() && !bad; ++number) {
      used[number] = views[number].role == Role::kWeight;
      if (used[number] && !cpu::all_finite(bound.read(number, reducer_.gradient())))
        bad = layout.weights()[number];
    }
  }
  bad_gradients_ = bad ? bad_gradients_ + 1 : 0;
  if (!bad) return std::nullopt;
  const std::string what = cat("the gradient of ", quote(layout[*bad].name));
  if (bad_gradients_ >= kMaxBadGradients) {
    throw Error(cat(what, " has held NaN or Inf ", kMaxBadGradients,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
  used.clear();
  return cat(what, " holds NaN or Inf, so this peer's gradients are left out of the mean.");
}

void GradientExecutor::read_changes() {
  for (const Codec& codec : context_.options.compression.codecs()) {
    if (!codec.traits().needs_gradients()) continue;
    throw InvalidArgument(cat("the codec ", codec.spec(), " works only on gradients. Call ",
                              "reduce_gradients() before the optimizer's step."));
  }
  const std::span<float> changes = reducer_.gradient();
  const Bytes published = executor_.read_published();
  executor_.backend().read_live(changes);
  std::ranges::transform(changes, published.as<float>(), changes.begin(), std::minus());
  if (cpu::all_finite(changes)) return;
  executor_.roll_back_if(
      executor_.backend().find_non_finite().value_or(context_.layout().weights()[0]));
  std::ranges::fill(changes, 0.0F);
}

}  // namespace rumor
