#pragma once

#include <cstdint>

namespace rumor {

/// Identifies one stream. An id is never reused.
using LinkId = std::uint64_t;

}  // namespace rumor
