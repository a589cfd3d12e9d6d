#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "daemon/job.h"

namespace rumor::daemon {

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                        const std::vector<at::Tensor>& parameters);

}  // namespace rumor::daemon
