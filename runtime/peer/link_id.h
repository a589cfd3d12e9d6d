#pragma once

#include <cstdint>

namespace rumor {

/// Names one stream, and is never used again.
using LinkId = std::uint64_t;

}  // namespace rumor
