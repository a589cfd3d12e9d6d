#pragma once

#include <memory>
#include <optional>

#include "algorithms/node/engine_context.h"
#include "core/backend/backend.h"

namespace rumor {

/// Owns a peer's back end, and the state of its codecs and its update rule. Tasks do their tensor
/// work through it. It also rolls the weights back after NaN or Inf.
class Executor {
 public:
  /// The peer fails after this many rollbacks, unless all its weights were sent cleanly in between.
  static constexpr std::size_t kMaxRollbacks = 10;

  /// `context` must outlive this.
  Executor(const EngineContext& context, std::unique_ptr<Backend> backend)
      : context_(context),
        backend_(std::move(backend)),
        memory_(zeroed_floats(context.memory_size())) {}

  const Layout& layout() const { return context_.layout(); }
  Backend& backend() { return *backend_; }
  /// Like `Backend::bind`, and remembers the views.
  void bind(std::vector<TensorView> views);
  const std::vector<TensorView>& views() const { return views_; }

  /// The state of the codecs, followed by that of the update rule.
  std::span<float> memory() const { return memory_.as<float>(); }
  std::span<float> codec_states() const { return memory().first(context_.schedule.state_size()); }
  std::span<float> rule_states() const { return memory().subspan(context_.schedule.state_size()); }

  /// A copy of one tensor, in its own type.
  Bytes read_tensor(std::size_t tensor);
  /// A flat copy of the published weights.
  Bytes read_published();
  /// Sets the live and the published weights from a flat copy.
  void set_weights(std::span<const float> flat);
  /// Sets the published weights to the live ones. Throws InvalidArgument if one is not finite.
  void capture_or_refuse();

  /// If `non_finite` names a tensor, sets the live weights back to the published ones. Throws Error
  /// at the last rollback that is allowed.
  void roll_back_if(std::optional<std::size_t> non_finite);
  void roll_back_if_non_finite() { roll_back_if(backend_->find_non_finite()); }
  /// A round has found no NaN or Inf. It takes `interval` rounds to cover all weights.
  void count_clean_round(std::size_t interval);
  std::uint64_t rollbacks() const { return rollbacks_; }
  /// The name of the tensor that caused the last rollback.
  const std::string& last_non_finite() const { return layout()[last_non_finite_].name; }

 private:
  const EngineContext& context_;
  std::unique_ptr<Backend> backend_;
  std::vector<TensorView> views_;
  Bytes memory_;
  std::uint64_t rollbacks_ = 0;
  std::size_t recent_rollbacks_ = 0;
  std::size_t clean_rounds_ = 0;
  std::size_t last_non_finite_ = 0;
};

}  // namespace rumor
