#pragma once

#include <string>
#include <string_view>

namespace torch::optim {
class Optimizer;
}

namespace rumor {

/// In libtorch's own format.
std::string save_optimizer(const torch::optim::Optimizer& optimizer);
/// Throws InvalidArgument if it does not fit, and may by then have changed the optimizer.
void load_optimizer(torch::optim::Optimizer& optimizer, std::string_view saved);

/// Zeroes what the optimizer keeps for a parameter, if any of it is NaN or Inf. State of an unknown
/// kind cannot be looked into, and is dropped.
void clear_poisoned_state(torch::optim::Optimizer& optimizer);

}  // namespace rumor
