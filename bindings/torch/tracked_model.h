#pragma once

#include <ATen/core/Tensor.h>
#include <rumor/torch.h>

#include <functional>
#include <set>
#include <vector>

#include "algorithms/node/binding_state.h"
#include "bindings/common/model_tracker.h"
#include "bindings/torch/loop_watch.h"

namespace rumor {

/// Returns a view of a complex tensor as pairs of real numbers, and any other tensor as it is.
at::Tensor as_real(const at::Tensor& tensor);

/// Describes a dense CPU or CUDA tensor for the engine. Throws InvalidArgument for any other.
TensorView view_of(const std::string& name, const at::Tensor& tensor, Role role);

/// A DeviceAllocator that takes its memory from libtorch's pool.
std::shared_ptr<void> allocate_in_torch(std::size_t bytes, int device);

/// The parameters and buffers of a libtorch model, followed through changes.
class TrackedModel {
 public:
  /// Gives the engine its tensors. `reopens` is as in `ModelTracker::Plan`.
  using Bind = std::function<void(const std::vector<TensorView>&, void* stream, bool reopens)>;

  /// The model, and the optimizer if there is one, must outlive this.
  template <typename Module>
  TrackedModel(const Module& model, torch::optim::Optimizer* optimizer);

  /// Reads the model anew, and gives its tensors to `bind`. Returns whether a weight was replaced.
  /// If this throws, the object stays as it was.
  bool follow(const Bind& bind);

  /// The tensors that the engine has, with tied ones once.
  const std::vector<TensorView>& views() const { return views_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }
  /// The weights that require a gradient now.
  std::vector<at::Tensor> trained() const;
  /// Every name of the model, with its values in the result of `Peer::averaged`.
  Gossip::NamedTensors name_all(std::vector<Array> means);

  const std::shared_ptr<BindingState>& binding() const { return binding_; }
  MotionWatch& motion() { return motion_; }
  /// Puts the buffers that the engine does not have into the attachment.
  void attach_loose();
  /// Writes the attachment that the engine has received into the buffers.
  void take_loose();
  /// Tells the engine of the gradients, if they are among the first.
  void note_gradients(const Stats& stats);

  /// Call after each call to the engine. `wrote_all` says that the call replaced all tensors.
  void after_call(const Stats& stats, bool wrote_all);

 private:
  struct Entry {
    std::string name;
    at::Tensor tensor;
    bool is_parameter = false;
  };

  at::Tensor stand_in_for(const std::string& name) const;
  // Each buffer that the attachment changes, with its new values.
  std::vector<std::pair<Entry, at::Tensor>> read_loose(const Bytes& attachment) const;

  std::function<std::vector<Entry>()> list_;
  torch::optim::Optimizer* optimizer_;
  ModelTracker tracker_;
  std::vector<TensorView> views_;
  std::vector<at::Tensor> tensors_;
  // The buffers as the engine has them. These keep their shape when a buffer is resized.
  std::map<std::string, at::Tensor> buffer_aliases_;
  std::set<std::string> stand_ins_;
  Gossip::NamedTensors loose_;
  std::shared_ptr<BindingState> binding_ = std::make_shared<BindingState>();
  MotionWatch motion_;
};

}  // namespace rumor
