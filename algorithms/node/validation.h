#pragma once

#include <optional>
#include <string>

#include "algorithms/node/messages.h"
#include "core/backend/schedule.h"

namespace rumor {

/// Checks all that can be checked of a message by itself: sizes, ranges, and that every weight is
/// finite. Returns what is wrong, to complete "peer X ...". Only a message that passes may reach a
/// Node. Any thread may call it.
[[nodiscard]] std::optional<std::string> validate(const Schedule& schedule, const Message& message);

/// Whether a tensor's values, in its own type, are all finite. True for types that are not floats.
[[nodiscard]] bool is_finite(const TensorInfo& tensor, const Bytes& values);

}  // namespace rumor
