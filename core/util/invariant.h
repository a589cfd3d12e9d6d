#pragma once

namespace rumor {
[[noreturn]] void broken_invariant(const char* condition, const char* file, int line);
}

/// Checks, in every build type, a condition that only a bug in Rumor can make false. Never use it
/// on input.
#define RUMOR_ASSERT(condition) \
  ((condition) ? void() : ::rumor::broken_invariant(#condition, __FILE__, __LINE__))
