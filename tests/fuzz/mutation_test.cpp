// Runs the fuzz targets without libFuzzer, on their seeds with a few bytes changed.

#include <gtest/gtest.h>

#include "core/util/random.h"
#include "tests/fuzz/target.h"

namespace rumor::test {
namespace {

void mutate_and_run(const FuzzTarget& target) {
  const std::vector<std::string> seeds = target.seeds();
  ASSERT_FALSE(seeds.empty());
  Random random(1);
  for (std::size_t trial = 0; trial < 2000; ++trial) {
    std::string input = seeds[trial % seeds.size()];
    for (std::size_t changes = random.below(4); changes > 0; --changes) {
      input[random.below(input.size())] =
          static_cast<char>(random.next() >> (56 + random.below(8)));
    }
    if (random.below(10) == 0) input.resize(random.below(input.size()));
    ASSERT_NO_THROW(target.run(std::as_bytes(std::span(input)))) << "trial " << trial;
  }
}

TEST(Mutations, CrashNoReaderOfFrames) { mutate_and_run(fuzz_frames()); }
TEST(Mutations, CrashNoReaderOfPayloads) { mutate_and_run(fuzz_payloads()); }
TEST(Mutations, CrashNoReaderOfCheckpoints) { mutate_and_run(fuzz_checkpoints()); }

}  // namespace
}  // namespace rumor::test
