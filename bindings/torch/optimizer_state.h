#pragma once

#include <string>
#include <string_view>

namespace torch::optim {
class Optimizer;
}

namespace rumor {

/// Returns the optimizer's state in libtorch's own format.
std::string save_optimizer(const torch::optim::Optimizer& optimizer);
/// Throws InvalidArgument if the state does not fit. The optimizer may have changed by then.
void load_optimizer(torch::optim::Optimizer& optimizer, std::string_view saved);

/// Zeroes the optimizer's state for each parameter whose state holds NaN or Inf, or for all
/// of them if the weights have `jumped`. State of an unknown kind cannot be inspected, and is
/// dropped.
void clear_poisoned_state(torch::optim::Optimizer& optimizer, bool jumped);

}  // namespace rumor
