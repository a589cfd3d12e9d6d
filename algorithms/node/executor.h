#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/node/binding_state.h"
#include "algorithms/node/engine_context.h"
#include "algorithms/node/requests.h"
#include "core/backend/backend.h"

namespace rumor {

/// The largest change of any one value.
struct Jump {
  float size = 0;
  std::size_t tensor = 0;
};

/// Owns a peer's back end, and the state of its codecs and its update rule. Tasks do their tensor
/// work through it. It also rolls the weights back after NaN, Inf or a jump.
class Executor {
 public:
  /// The peer fails after this many rollbacks, unless all its weights were sent cleanly in between.
  static constexpr std::size_t kMaxRollbacks = 10;

  /// `context` must outlive this. The back end starts with that many replicas.
  Executor(const EngineContext& context, std::unique_ptr<Backend> backend, std::size_t replicas)
      : context_(context),
        backend_(std::move(backend)),
        least_replicas_(replicas),
        replicas_(replicas),
        binding_(context.options.binding ? context.options.binding
                                         : std::make_shared<BindingState>()),
        memory_(zeroed_floats(context.memory_size())) {}

  const Layout& layout() const { return context_.layout(); }
  const ValidatedOptions& options() const { return context_.options; }
  Backend& backend() { return *backend_; }
  BindingState& binding() { return *binding_; }
  /// Like `Backend::bind`, and remembers the views.
  void bind(std::vector<TensorView> views);
  const std::vector<TensorView>& views() const { return views_; }

  std::size_t replicas() const { return replicas_; }
  /// Whether `keep_replicas` would change nothing.
  bool has_replicas(std::size_t count) const {
    return std::max(count, least_replicas_) == replicas_;
  }
  /// Sets the number of replicas, but never to fewer than the constructor was given. Returns why
  /// that failed, if there is not enough memory.
  std::optional<std::string> keep_replicas(std::size_t count);
  /// Makes the first `count` replicas, as far as they exist, equal to the published weights.
  void start_replicas(std::size_t count);

  /// A runtime sets this while it runs a step's task on a thread of its own. It is given the clock
  /// that the step will end with.
  void allow_release(std::function<void(const Clock&)> release) {
    release_ = std::move(release);
    is_released_ = false;
  }
  /// Waits for the queued passes. With a `step_end`, the user's `step()` may return meanwhile, and
  /// the rest of the task must then leave the user's tensors alone.
  void settle(const std::optional<Clock>& step_end);
  /// Whether the user's call has returned while this task runs.
  bool is_released() const { return is_released_; }

  /// The state of the codecs, followed by that of the update rule.
  std::span<const float> read_memory();
  /// Sets that memory to zero, and lets `fill` write to it.
  void write_memory(const std::function<void(std::span<float>)>& fill);
  /// The two parts of that memory, for the back end's plans.
  std::span<float> codec_states() const { return memory().first(context_.schedule.state_size()); }
  std::span<float> rule_states() const { return memory().subspan(context_.schedule.state_size()); }

  /// A copy of one tensor, in its own type.
  Bytes read_tensor(std::size_t tensor);
  std::uint64_t checksum_of(std::size_t tensor);
  /// The checksums that the frozen tensors had when `remember_frozen` was first called.
  const std::vector<std::uint64_t>& frozen_at_start() const { return frozen_at_start_; }
  void remember_frozen();
  /// A flat copy of the published weights.
  Bytes read_published();
  /// Sets the live and the published weights from a flat copy.
  void set_weights(std::span<const float> flat);
  /// Sets the published weights to the live ones. Throws InvalidArgument if one is not finite.
  void capture_or_refuse();

  /// If `non_finite` names a tensor, sets the live weights back to the published ones. Throws Error
  /// at the last rollback that is allowed. After the user's call has returned, it only notes the
  /// tensor for `roll_back_if_due`.
  void roll_back_if(std::optional<std::size_t> non_finite);
  void roll_back_if_due() { roll_back_if(std::exchange(due_rollback_, std::nullopt)); }
  void roll_back_if_non_finite() { roll_back_if(backend_->find_non_finite()); }
  /// Sets the live weights back to the published ones. Throws Error at the last jump that is
  /// allowed.
  void roll_back(const Jump& jump);
  /// The same for a caller that replaces the weights in another way.
  void count(const Jump& jump);
  /// Call this after each round. It takes `interval` rounds to cover all weights.
  void end_round(std::size_t interval);
  bool has_recent_jump() const { return recent_jumps_ > 0; }
  std::uint64_t jumps() const { return jumps_; }
  /// This includes the jumps.
  std::uint64_t rollbacks() const { return rollbacks_; }
  /// The name of the last tensor that held NaN or Inf.
  const std::string& last_non_finite() const { return layout()[last_non_finite_].name; }

  /// Logs a warning once the task has ended.
  void warn(std::string text) { warnings_.push_back(std::move(text)); }
  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  std::span<float> memory() const { return memory_.as<float>(); }

  const EngineContext& context_;
  std::unique_ptr<Backend> backend_;
  const std::size_t least_replicas_;
  std::size_t replicas_;
  std::shared_ptr<BindingState> binding_;
  std::function<void(const Clock&)> release_;
  bool is_released_ = false;
  std::optional<std::size_t> due_rollback_;
  std::vector<TensorView> views_;
  std::vector<std::uint64_t> frozen_at_start_;
  Bytes memory_;
  std::uint64_t rollbacks_ = 0;
  std::size_t recent_rollbacks_ = 0;
  std::size_t clean_rounds_ = 0;
  bool has_rolled_back_ = false;  // In this round.
  std::size_t last_non_finite_ = 0;
  std::uint64_t jumps_ = 0;
  std::size_t recent_jumps_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace rumor
