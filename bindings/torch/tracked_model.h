#pragma once

#include <ATen/core/Tensor.h>
#include <rumor/torch.h>

#include <functional>
#include <vector>

#include "bindings/common/model_tracker.h"

namespace rumor {

/// Describes a dense CPU or CUDA tensor for the engine. Throws InvalidArgument for any other.
TensorView view_of(const std::string& name, const at::Tensor& tensor, Role role);

/// The parameters and buffers of a libtorch model, followed through changes.
class TrackedModel {
 public:
  /// The model, and the optimizer if there is one, must outlive this.
  template <typename Module>
  TrackedModel(const Module& model, torch::optim::Optimizer* optimizer);

  /// Reads the model anew, and gives its tensors to `bind`. Returns whether a weight was replaced.
  /// If this throws, the object stays as it was.
  bool follow(const std::function<void(const std::vector<TensorView>&, void* stream)>& bind);

  /// The tensors that the engine has, with tied ones once.
  const std::vector<TensorView>& views() const { return views_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }
  /// The weights that require a gradient now.
  std::vector<at::Tensor> trained() const;
  /// Every name of the model, with the entry of `values` for its place in `tensors()`.
  Gossip::NamedTensors name_all(const std::vector<at::Tensor>& values) const;

  /// Call after each call to the engine. `wrote_all` says that the call replaced all tensors.
  void after_call(const Stats& stats, bool wrote_all);

 private:
  struct Entry {
    std::string name;
    at::Tensor tensor;
    bool is_parameter = false;
  };

  std::function<std::vector<Entry>()> list_;
  torch::optim::Optimizer* optimizer_;
  ModelTracker tracker_;
  std::vector<TensorView> views_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace rumor
