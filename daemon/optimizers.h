#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "daemon/job.h"

namespace rumor::daemon {

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                        const std::vector<at::Tensor>& parameters);

/// Moves the momentum and the moments of an optimizer from `make_optimizer` to a device.
void move_optimizer_state(torch::optim::Optimizer& optimizer, at::Device device);

}  // namespace rumor::daemon
