#pragma once

#include "algorithms/node/executor.h"

namespace rumor {

/// Writes another peer's values into a buffer or a frozen tensor. NaN never replaces a finite
/// value. Inf does so only if `takes_infinity`, because a mask may hold it from the start.
void write_received_tensor(Executor& executor, std::size_t tensor,
                           std::span<const std::byte> values, bool takes_infinity = false);

}  // namespace rumor
