#pragma once

#include <torch/nn/module.h>

#include "daemon/models/models.h"

namespace rumor::daemon {

/// A model that is a libtorch module.
class BuiltInModel : public Model, public torch::nn::Module {
 public:
  void set_training(bool training) final { train(training); }
  std::vector<at::Tensor> parameters() final { return Module::parameters(); }

  Gossip::NamedTensors state() final {
    Gossip::NamedTensors state = named_parameters().pairs();
    for (auto& buffer : named_buffers().pairs()) state.push_back(std::move(buffer));
    return state;
  }

  std::unique_ptr<Gossip> gossip(torch::optim::Optimizer& optimizer, const Options& options) final {
    return std::make_unique<Gossip>(*this, optimizer, options);
  }
};

}  // namespace rumor::daemon
