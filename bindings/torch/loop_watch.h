#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <vector>

namespace rumor {

/// For `BindingState::first_gradient`. Returns nothing if the gradients are zero or not finite.
std::optional<std::array<double, 2>> sum_gradients(const std::vector<at::Tensor>& weights);

/// Notices weights that are trained while no round runs. It looks at a few values of a few weights.
class MotionWatch {
 public:
  /// Watches these weights from now on.
  void watch(const std::vector<at::Tensor>& weights);
  /// A round has followed an update.
  void on_step();
  /// The weights as they are now are known to the engine.
  void reset() { expected_ = sample(); }
  /// Call before and after any other call to the engine, so that what it writes does not count.
  void pause() { expected_ = expected_.sub(sample()); }
  void resume() { expected_ = expected_.add(sample()); }

  bool has_moved_far() const;

 private:
  at::Tensor sample() const;

  std::vector<at::Tensor> rows_;
  at::Tensor expected_;
  at::Tensor last_step_;
};

}  // namespace rumor
