#include "tests/chaos/chaos.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace rumor::test {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr std::uint64_t kSeedsInABatch = 4;
#else
constexpr std::uint64_t kSeedsInABatch = 50;
#endif

class Chaos : public ::testing::TestWithParam<std::uint64_t> {
 protected:
  void SetUp() override { setenv("RUMOR_LOG", "off", 1); }
  void TearDown() override { unsetenv("RUMOR_LOG"); }
};

TEST_P(Chaos, EveryPromiseHolds) {
  for (std::uint64_t i = 0; i < kSeedsInABatch; ++i) {
    const std::uint64_t seed = GetParam() * kSeedsInABatch + i;
    const ChaosReport report = run_chaos(seed);
    EXPECT_EQ(report.failure, "") << report.setup << "\nReplay it with: ./dev bench chaos=" << seed;
  }
}

TEST_P(Chaos, NoTrainingIsLostOrMadeUp) {
  for (std::uint64_t i = 0; i < kSeedsInABatch; ++i) {
    const std::uint64_t seed = GetParam() * kSeedsInABatch + i;
    const ChaosReport report = run_training_oracle(seed);
    EXPECT_EQ(report.failure, "") << report.setup << "\nReplay it with: ./dev bench chaos=" << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Batches, Chaos, ::testing::Range<std::uint64_t>(0, 6));

using ChaosSeed = Chaos;

TEST_F(ChaosSeed, ReplaysExactly) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const ChaosReport first = run_chaos(seed);
    const ChaosReport again = run_chaos(seed);
    EXPECT_GT(first.faults, 0);
    EXPECT_EQ(std::tie(first.faults, first.calls, first.digest),
              std::tie(again.faults, again.calls, again.digest));
  }
}

}  // namespace
}  // namespace rumor::test
