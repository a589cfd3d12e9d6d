#include <gmock/gmock.h>

#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::Each;

// A ring whose steps take a second, and one of whose links is slow.
class AutoInterval : public ::testing::TestWithParam<const char*> {
 protected:
  static constexpr std::size_t kPeers = 7;

  void SetUp() override {
    network.links().set_filter([this](std::size_t from, std::size_t to, Message& message) {
      if (auto* it = std::get_if<Publication>(&message); it != nullptr && it->vote.interval > 0) {
        it->seconds =
            (from == 4 && to == 3 ? model_seconds : 0.1) / static_cast<double>(it->vote.interval);
      }
      return true;
    });
    network.settle();
  }

  std::vector<std::size_t> intervals() {
    std::vector<std::size_t> all;
    all.reserve(kPeers);
    for (Rank rank = 0; rank < kPeers; ++rank) all.push_back(network.engine(rank).stats().interval);
    return all;
  }

  void step() {
    for (Rank rank = 0; rank < kPeers; ++rank) network.begin(rank, StepRequest{1});
    network.settle();
  }

  void expect_all_to_reach(std::size_t interval) {
    for (int round = 0; round < 120; ++round) {
      step();
      ASSERT_THAT(intervals(), Each(intervals()[0])) << "round " << round;
    }
    EXPECT_EQ(intervals()[0], interval);
  }

  double model_seconds = 0;
  Fleet fleet{kPeers, 300};
  SimNetwork network{fleet.views(), make_topology("ring", kPeers, ""),
                     ValidatedOptions({.algorithm = GetParam(),
                                       .codec = "fp32:block=16",
                                       .interval = "Auto",
                                       .init = "keep",
                                       .threads = 1}),
                     0};
};

TEST_P(AutoInterval, AllPeersFollowTheSlowestLinkInTheSameRoundAndKeepTheMean) {
  const std::vector<double> mean = fleet.mean();
  const double before = fleet.disagreement();
  for (const auto& [seconds, interval] : {std::pair(5.5, 6), {5.0, 6}, {0.5, 1}, {60.0, 64}}) {
    model_seconds = seconds;
    expect_all_to_reach(interval);
  }
  EXPECT_THAT(fleet.mean(), ::testing::Pointwise(::testing::DoubleNear(1e-6), mean));
  EXPECT_LT(fleet.disagreement(), before / 1000);
  EXPECT_EQ(network.engine(3).node().membership().violations(), 0);
}

TEST_P(AutoInterval, APeerThatReturnsTakesTheRunsInterval) {
  model_seconds = 7.5;
  expect_all_to_reach(8);
  network.kill(1);
  network.start(1, fleet.peers[1].views(), {});
  for (int moment = 0; moment < 30; ++moment) {
    network.tick(0.05);
    for (Rank rank = 0; rank < kPeers; ++rank) {
      if (!network.engine(rank).node().busy()) network.begin(rank, StepRequest{1});
    }
    network.settle();
    if (network.engine(1).stats().steps > 1) {
      ASSERT_THAT(intervals(), Each(8));
    }
  }
  EXPECT_GT(network.engine(1).stats().steps, 1);
}

INSTANTIATE_TEST_SUITE_P(Algorithms, AutoInterval, ::testing::Values("low_precision", "pairwise"),
                         [](const auto& it) { return it.param; });

}  // namespace
}  // namespace rumor::test
