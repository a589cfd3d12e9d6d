#include "daemon/optimizers.h"

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

namespace rumor::daemon {
namespace {

namespace optim = torch::optim;

template <typename Adam, typename AdamOptions>
std::unique_ptr<optim::Optimizer> make_adam(const OptimizerSpec& spec,
                                            const std::vector<at::Tensor>& parameters) {
  return std::make_unique<Adam>(parameters, AdamOptions(spec.lr)
                                                .betas({spec.beta1, spec.beta2})
                                                .eps(spec.eps)
                                                .weight_decay(spec.weight_decay));
}

template <typename AdamState>
void move_moments(optim::OptimizerParamState* state, at::Device device) {
  if (auto* adam = dynamic_cast<AdamState*>(state)) {
    adam->exp_avg(adam->exp_avg().to(device));
    adam->exp_avg_sq(adam->exp_avg_sq().to(device));
  }
}

}  // namespace

std::unique_ptr<optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                 const std::vector<at::Tensor>& parameters) {
  if (spec.kind == "adam") return make_adam<optim::Adam, optim::AdamOptions>(spec, parameters);
  if (spec.kind == "adamw") return make_adam<optim::AdamW, optim::AdamWOptions>(spec, parameters);
  return std::make_unique<optim::SGD>(parameters, optim::SGDOptions(spec.lr)
                                                      .momentum(spec.momentum)
                                                      .nesterov(spec.nesterov)
                                                      .weight_decay(spec.weight_decay));
}

void move_optimizer_state(optim::Optimizer& optimizer, at::Device device) {
  for (auto& [parameter, state] : optimizer.state()) {
    if (auto* sgd = dynamic_cast<optim::SGDParamState*>(state.get()))
      sgd->momentum_buffer(sgd->momentum_buffer().to(device));
    move_moments<optim::AdamParamState>(state.get(), device);
    move_moments<optim::AdamWParamState>(state.get(), device);
  }
}

}  // namespace rumor::daemon
