#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <functional>
#include <vector>

namespace rumor {

/// Runs an action at the end of each backward pass that reaches a watched tensor. libtorch's
/// optimizers have no hook before their step, so this is the last moment that Rumor can see.
class BackwardHooks {
 public:
  explicit BackwardHooks(std::function<void()> action) : action_(std::move(action)) {}
  ~BackwardHooks() { watch({}); }
  BackwardHooks(const BackwardHooks&) = delete;
  BackwardHooks& operator=(const BackwardHooks&) = delete;

  /// Watches these tensors in place of the earlier ones. All must require a gradient.
  void watch(std::vector<at::Tensor> tensors);

 private:
  std::function<void()> action_;
  std::vector<at::Tensor> tensors_;
  std::vector<unsigned> handles_;
  std::atomic<int> last_pass_ = -1;
};

}  // namespace rumor
