#pragma once

#include <rumor/torch.h>

#include <memory>
#include <vector>

#include "daemon/data/dataset.h"
#include "daemon/job.h"

namespace rumor::daemon {

/// A libtorch module or a TorchScript one.
class Model {
 public:
  virtual ~Model() = default;

  /// Takes a batch, and returns `Dataset::outputs` numbers per sample, or per byte of text.
  virtual at::Tensor forward(const at::Tensor& inputs) = 0;
  virtual void set_training(bool training) = 0;
  virtual std::vector<at::Tensor> parameters() = 0;
  /// Parameters and buffers.
  virtual Gossip::NamedTensors state() = 0;
  virtual std::unique_ptr<Gossip> gossip(torch::optim::Optimizer& optimizer,
                                         const Options& options) = 0;

  at::Device device() { return parameters().front().device(); }
};

/// A built-in model draws its weights on the CPU, so that they are the same for every device.
/// Throws InvalidArgument if the model cannot be made, or does not fit the data.
std::unique_ptr<Model> make_model(const ModelSpec& spec, const Dataset& data, at::Device device);

}  // namespace rumor::daemon
