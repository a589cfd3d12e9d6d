#pragma once

#include <optional>
#include <string>

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"

namespace rumor {

/// Checks everything that needs no state: sizes, ranges, and that every weight is finite. Returns
/// what is wrong, to complete the sentence "peer X ...". Only a message that passes may reach a
/// Node. Any thread may call this.
[[nodiscard]] std::optional<std::string> validate(const EngineContext& context,
                                                  const Message& message);

/// Whether these values of a tensor, in its own type, are all finite. True for types that are not
/// floats.
[[nodiscard]] bool is_finite(const TensorInfo& tensor, const Bytes& values);

/// Whether this is a flat copy of the right size, with only finite values.
[[nodiscard]] bool is_valid_flat(const Layout& layout, const Bytes& flat);

}  // namespace rumor
