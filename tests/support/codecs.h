#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/conformance/plain_codec.h"
#include "tests/support/fleet.h"

namespace rumor::test {

using conformance::encode_tensor;

/// Every registered codec, then some with other options.
std::vector<std::string> every_codec();
/// The spec with only letters and digits, as a test's name needs.
std::string name_for_test(std::string spec);

/// Blocks of the kinds that break quantizers, in lengths around the SIMD widths.
std::vector<Values> hard_blocks(std::uint64_t seed);
/// Roughly normal.
Values bell_values(std::size_t count, std::uint64_t seed);

/// The values as a matrix of `rows`, in that round.
Values round_trip(const Codec& codec, const Values& values, std::uint64_t round = 0,
                  std::size_t rows = 1);
double squared_distance(const Values& one, const Values& other);

}  // namespace rumor::test
