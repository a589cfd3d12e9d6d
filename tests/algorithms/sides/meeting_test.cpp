// The thresholds and the warnings that docs/guides/failures.md gives for sides that meet.

#include <gmock/gmock.h>

#include "algorithms/sides/verdict.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

// Both sides take exactly that many steps apart, and then meet. Returns the log.
std::string part_and_meet(Rig& rig, const std::vector<Rank>& side, int steps) {
  CaptureStderr();
  rig.train(50);
  rig.set_cut(side, true);
  rig.wait(3);
  rig.train(steps);
  rig.set_cut(side, false);
  rig.wait(3);
  rig.train(20);
  return GetCapturedStderr();
}

// The fate of a side that meets one of 2 peers, which has taken 100 steps in 100 s.
Fate fate_of_side(std::size_t peers, std::uint64_t steps, double seconds) {
  const std::vector<Side> sides = {
      {std::vector<Rank>(2), {}, Standing{1100, 100, 100}},
      {std::vector<Rank>(peers), {}, Standing{1000 + steps, steps, seconds}}};
  return judge(sides, 8)[1].fate;
}

TEST(Meeting, SidesMixAgainAfterAtMostEightStepsPlusTheStaleness) {
  for (const int staleness : {0, 3}) {
    for (const int more : {0, 1}) {
      Rig rig(3, {.failure_timeout = 1, .staleness = staleness});
      part_and_meet(rig, {0}, 8 + staleness + more);
      EXPECT_EQ(rig.node(0).member_list().present().size(), 3);
      EXPECT_EQ(rig.stats(0).adoptions, more) << "staleness " << staleness;
    }
  }
}

TEST(Meeting, ALargerSideAdoptsIfItTrainedUnderAQuarterOfTheTimeAndIsOverEightStepsBehind) {
  EXPECT_EQ(fate_of_side(3, 91, 24.9), Fate::kAdopts);
  EXPECT_EQ(fate_of_side(3, 91, 25), Fate::kWins);
  EXPECT_EQ(fate_of_side(3, 92, 24.9), Fate::kWins);
}

TEST(Meeting, AnEqualSideAdoptsIfTheOtherTookOverTwiceItsStepsPlusEight) {
  EXPECT_EQ(fate_of_side(2, 45, 100), Fate::kAdopts);
  EXPECT_EQ(fate_of_side(2, 46, 100), Fate::kMerges);
}

TEST(Meeting, BothSidesWarnOfAnAdoptionAndCountTheStepsGivenUp) {
  Rig rig(3, {.failure_timeout = 1});
  const std::string log = part_and_meet(rig, {0}, 30);
  EXPECT_THAT(log, ContainsRegex("peer0. warning: took the weights[^\n]* gives up the 30 steps"));
  EXPECT_THAT(log, ContainsRegex("peer[12]. warning: peer \"peer0\" takes[^\n]* up the 30 steps"));
}

TEST(Meeting, EqualSidesMergeWithAWarning) {
  Rig rig(4, {.failure_timeout = 1});
  EXPECT_THAT(part_and_meet(rig, {0, 1}, 30), ContainsRegex("warning: [^\n]* their weights merge"));
  for (Rank rank = 0; rank < 4; ++rank) EXPECT_EQ(rig.stats(rank).adoptions, 0);
}

TEST(Meeting, AnAverageWarnsOfThePeersThatAreCutOff) {
  Rig rig(3, {.failure_timeout = 1});
  rig.set_cut({0}, true);
  rig.train(60);
  CaptureStderr();
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  EXPECT_THAT(GetCapturedStderr(), HasSubstr("[peer1] warning: the average leaves out \"peer0\""));
  EXPECT_NE(rig.fleet.get()[0], rig.fleet.get()[1]);
}

TEST(Meeting, ASideThatAdoptsTakesTheBuffersToo) {
  Fleet weights(2, 8);
  std::array<std::int64_t, 2> buffers{};
  std::vector<std::vector<TensorView>> views = weights.views();
  for (const Rank rank : {0, 1})
    views[rank].push_back({"buffer", &buffers[rank], {}, {}, DType::kInt64, Role::kBuffer});
  SimNetwork network(views, make_topology("ring", 2, ""),
                     ValidatedOptions({.failure_timeout = 1, .threads = 1}), 0);
  network.settle();
  buffers = {5, 6};
  for (int tick = 0; tick < 200; ++tick, network.tick(0.05), network.settle()) {
    network.set_frozen(0, tick < 100);
    for (Rank rank = tick < 100 ? 1 : 0; rank < 2; ++rank) {
      if (!network.engine(rank).node().busy()) network.begin(rank, StepRequest{});
    }
  }
  EXPECT_EQ(network.engine(0).stats().adoptions, 1);
  EXPECT_THAT(buffers, ElementsAre(6, 6));
}

}  // namespace
}  // namespace rumor::test
