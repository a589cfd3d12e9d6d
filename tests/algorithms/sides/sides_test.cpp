// Whose weights win. tests/chaos/training.cpp checks the amount of training under random faults.

#include <gmock/gmock.h>

#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

class Apart : public ::testing::TestWithParam<const char*> {
 protected:
  static Options options() {
    return {.algorithm = GetParam(), .codec = "fp32", .failure_timeout = 1};
  }
};

TEST_P(Apart, TwoThatSleptTogetherTakeTheWeightsOfTheOneThatTrained) {
  Rig rig(3, options());
  rig.train(10);
  for (const Rank rank : {1, 2}) rig.network.set_frozen(rank, true);
  rig.train(100);
  const Values trained = rig.fleet.get()[0];
  for (const Rank rank : {1, 2}) rig.network.set_frozen(rank, false);
  rig.call_all(StepRequest{}, 40);
  EXPECT_THAT(rig.fleet.get(), Each(Pointwise(FloatNear(1e-6), trained)));
  EXPECT_EQ(rig.stats(0).adoptions, 0);
  EXPECT_EQ(rig.stats(2).adoptions, 1);
}

TEST_P(Apart, ALonerThatRanAheadGoesBackToTheOthersStep) {
  Rig rig(3, options());
  rig.set_cut({0}, true);
  rig.train(60);
  for (int step = 0; step < 500; ++step) {
    rig.network.begin(0, StepRequest{});
    rig.network.settle();
  }
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  const Values majority = rig.fleet.get()[1];
  rig.set_cut({0}, false);
  rig.call_all(StepRequest{}, 40);
  EXPECT_THAT(rig.fleet.get(), Each(Pointwise(FloatNear(1e-6), majority)));
  EXPECT_LT(rig.stats(0).progress, 101);
}

TEST_P(Apart, EachSidesAverageNamesThePeersThatItLeavesOut) {
  Rig rig(3, options());
  rig.set_cut({0}, true);
  rig.train(60);
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  EXPECT_THAT(rig.network.engine(0).take_outcome().left_out, ElementsAre(1, 2));
  EXPECT_THAT(rig.network.engine(2).take_outcome().left_out, ElementsAre(0));
}

TEST_P(Apart, AnEarlierRunsCheckpointLosesEvenAfterAFirstStep) {
  Rig earlier(2, options());
  for (Weights& weights : earlier.fleet.peers) weights.set(Values(Rig::kValues, 7));
  earlier.call_all(ResyncRequest{});
  earlier.train(500);
  Rig rig(2, options());
  rig.train(60);
  rig.network.kill(1);
  rig.restart(1);
  rig.call_all(StepRequest{}, 30);
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  const Values live = rig.fleet.get()[0];
  rig.network.restore(1, earlier.network.save(1));
  rig.call_all(StepRequest{}, 40);
  EXPECT_THAT(rig.fleet.get(), Each(Pointwise(FloatNear(1e-6), live)));
  EXPECT_LT(rig.stats(1).progress, 140);
}

TEST_P(Apart, AResumeFromDifferentStepsGoesOnFromTheLatest) {
  Rig first(3, options());
  first.train(10);
  const std::vector<std::byte> old = first.network.save(0);
  first.train(50);
  Rig second(3, options());
  for (const Rank rank : {0, 1}) second.network.restore(rank, old);
  second.network.restore(2, first.network.save(2));
  second.call_all(StepRequest{}, 20);
  EXPECT_THAT(second.fleet.get(), Each(Pointwise(FloatNear(1e-6), first.fleet.get()[2])));
  EXPECT_GT(second.stats(0).progress, 60);
}

TEST_P(Apart, ARewindOfAllPeersSkipsNoStep) {
  Rig rig(4, options());
  rig.train(50);
  std::vector<std::vector<std::byte>> saved(4);
  for (Rank rank = 0; rank < 4; ++rank) saved[rank] = rig.network.save(rank);
  rig.train(50);
  for (Rank rank = 0; rank < 4; ++rank) rig.network.restore(rank, saved[rank]);
  rig.train(10);
  for (Rank rank = 0; rank < 4; ++rank) EXPECT_EQ(rig.stats(rank).progress, 60);
}

TEST_P(Apart, OnlyAStepTimeoutLetsTheOthersGoOnWithoutAHungPeer) {
  for (const double timeout : {0.0, 2.0}) {
    Options patient = options();
    patient.step_timeout = timeout;
    Rig rig(4, patient);
    rig.train(5);
    for (int tick = 0; tick < 200; ++tick) {
      for (const Rank rank : {1, 2, 3}) {
        if (rig.is_ready(rank)) rig.network.begin(rank, StepRequest{});
      }
      rig.wait(0.05);
    }
    EXPECT_EQ(rig.stats(2).progress > 100, timeout > 0);
    EXPECT_EQ(rig.node(2).member_list().present().size(), timeout > 0 ? 3 : 4);
    rig.train(40);
    EXPECT_EQ(rig.node(2).member_list().present().size(), 4);
    EXPECT_NEAR(rig.stats(0).progress, rig.stats(2).progress, 2);
  }
}

TEST_P(Apart, APeerInACrashLoopCannotHoldUpAnAverage) {
  Rig rig(4, options());
  rig.train(5);
  rig.network.kill(3);
  rig.network.set_delay(0.05);
  for (const Rank rank : {0, 1, 2}) rig.network.begin(rank, CollectiveRequest{Purpose::kAverage});
  for (int crashes = 0; crashes < 30; ++crashes) {
    rig.restart(3);
    rig.wait(0.2);
    rig.network.kill(3);
  }
  EXPECT_FALSE(rig.node(0).busy());
  EXPECT_EQ(rig.fleet.get()[0], rig.fleet.get()[2]);
}

INSTANTIATE_TEST_SUITE_P(Algorithms, Apart,
                         ::testing::Values("low_precision", "choco", "allreduce"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace rumor::test
