#include "bindings/torch/backward_hooks.h"

#include <torch/csrc/autograd/engine.h>

#include <algorithm>

namespace rumor {

void BackwardHooks::watch(std::vector<at::Tensor> tensors) {
  const auto same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (std::ranges::equal(tensors, tensors_, same)) return;
  for (std::size_t i = 0; i < handles_.size(); ++i) tensors_[i].remove_hook(handles_[i]);
  handles_.clear();
  tensors_ = std::move(tensors);
  for (const at::Tensor& tensor : tensors_) {
    handles_.push_back(tensor.register_hook([this](const at::Tensor& /*gradient*/) {
      const int pass = torch::autograd::get_current_graph_task_id();
      if (last_pass_.exchange(pass) == pass) return;
      torch::autograd::Engine::get_default_engine().queue_callback(action_);
    }));
  }
}

}  // namespace rumor
