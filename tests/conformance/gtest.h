#pragma once

#include <gtest/gtest.h>

#include "tests/conformance/target.h"

namespace rumor::conformance {

inline void PrintTo(const Case& it, std::ostream* out) { *out << it.name; }

}  // namespace rumor::conformance

/// Makes a suite with a test for each case. Its body follows, and runs `GetParam().run(target)`.
#define RUMOR_CONFORMANCE_SUITE(Suite)                                                             \
  using Suite = ::testing::TestWithParam<::rumor::conformance::Case>; /* NOLINT */                 \
  INSTANTIATE_TEST_SUITE_P(Conformance, Suite, ::testing::ValuesIn(::rumor::conformance::cases()), \
                           ::testing::PrintToStringParamName());                                   \
  TEST_P(Suite, MatchesScalar)
