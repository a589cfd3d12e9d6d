// The thresholds and the counts that docs/guides/failures.md gives for NaN and for jumps.

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <cmath>

#include "core/util/text.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

// Three peers whose weights all start at one value, so that the limit is known. Peer 0 is the one
// that diverges. The others move one weight back and forth by `others_change` in each step.
struct LevelRun {
  explicit LevelRun(float weight = 1, Options options = {}, std::size_t non_zero = 32)
      : fleet(level_fleet(weight, non_zero)),
        simulation(fleet.views(), "ring", exact(std::move(options))) {
    step(16);
  }

  static Fleet level_fleet(float weight, std::size_t non_zero) {
    Fleet fleet(3, 32);
    Values values(non_zero, weight);
    values.resize(32);
    for (Weights& weights : fleet.peers) weights.set(values);
    return fleet;
  }
  static Options exact(Options options) {
    options.codec = "fp32:block=8";
    options.threads = 1;
    return options;
  }

  void move(Rank rank, float change) {
    Values values = fleet.peers[rank].get();
    values[rank] += change;
    fleet.peers[rank].set(values);
  }
  void step(int steps) {
    for (; steps > 0; --steps) {
      sign = -sign;
      for (const Rank rank : {1, 2}) move(rank, sign * others_change);
      simulation.step();
    }
  }
  // Moves peer 0, and takes that many steps. Returns whether the move counted as a jump.
  bool is_jump(float change, int steps = 3) {
    const std::uint64_t before = simulation.stats(0).jumps;
    move(0, change);
    step(steps);
    return simulation.stats(0).jumps > before;
  }

  float others_change = 1e-4F;
  float sign = 1;
  Fleet fleet;
  Simulation simulation;
};

TEST(JumpLimit, IsFiveTimesTheTypicalWeightTimesTheRootOfTheIntervalAndAtLeastATenth) {
  for (const auto& [weight, interval, limit] :
       {std::tuple(1.0F, 1, 5.0F), {3.0F, 1, 15.0F}, {1.0F, 4, 10.0F}, {0.001F, 1, 0.1F}}) {
    SCOPED_TRACE(cat("weight ", weight, ", interval ", interval));
    EXPECT_FALSE(LevelRun(weight, {.interval = interval}).is_jump(0.98F * limit, 12));
    EXPECT_TRUE(LevelRun(weight, {.interval = interval}).is_jump(1.02F * limit, 12));
  }
}

TEST(JumpLimit, LeavesOutWeightsThatAreZero) {
  for (const float change : {4.9F, 5.1F}) {
    LevelRun run(1, {}, 4);
    EXPECT_EQ(run.is_jump(change), change > 5);
  }
}

TEST(JumpLimit, DoesNotFallWhenTheWeightsShrink) {
  LevelRun run;
  for (Weights& weights : run.fleet.peers) weights.set(Values(32, 0.1F));
  run.step(100);
  EXPECT_FALSE(run.is_jump(4.9F));
}

TEST(JumpLimit, AChangePastItIsAJumpOnlyIfItIsOverEightTimesTheNeighbours) {
  for (const float others_change : {0.98F, 1.02F}) {
    LevelRun run;
    run.others_change = others_change;
    EXPECT_EQ(run.is_jump(8), others_change < 1);
    run.step(30);
    EXPECT_NEAR(run.fleet.get()[1][0], others_change < 1 ? 1 : 1 + 8.0 / 3, 1e-3);
  }
}

TEST(JumpLimit, WithoutAnAnswerOnlyEightTimesTheLimitIsAJump) {
  for (const float change : {39.0F, 41.0F}) {
    LevelRun run;
    run.others_change = 0;
    EXPECT_EQ(run.is_jump(change), change > 40);
  }
}

TEST(JumpLimit, IsEightTimesTheNeighboursChangeFor100RoundsAfterAJump) {
  for (const auto& [rounds, change, expected] :
       {std::tuple(98, 0.085F, true), {98, 0.075F, false}, {101, 0.085F, false}}) {
    LevelRun run;
    run.others_change = 0.01F;
    ASSERT_TRUE(run.is_jump(100));
    run.step(rounds);
    EXPECT_EQ(run.is_jump(change), expected) << rounds << " rounds, change " << change;
  }
}

TEST(JumpLimit, TheTenthJumpEndsAPeerUnless100CleanRoundsOrFourIntervalsCameBetween) {
  for (const auto& [interval, clean_rounds, ends] :
       {std::tuple(1, 97, true), {1, 100, false}, {40, 110, true}, {40, 160, false}}) {
    LevelRun run(1, {.interval = interval});
    const auto jump = [&] {
      const std::uint64_t before = run.simulation.stats(0).jumps;
      run.move(0, 1000);
      for (int step = 0; step < 50 && run.simulation.stats(0).jumps == before; ++step) run.step(1);
    };
    for (int time = 0; time < 9; ++time) jump();
    ASSERT_EQ(run.simulation.stats(0).jumps, 9);
    run.step(clean_rounds);
    EXPECT_THAT(message_of<Error>(jump),
                HasSubstr(ends ? "has jumped 10 times" : "nothing was thrown"))
        << "interval " << interval;
  }
}

TEST(JumpLimit, AMeanLeavesOutAChangeThatIsOverEightTimesTheLimitAndEveryOther) {
  for (const char* algorithm : {"low_precision", "allreduce"}) {
    for (const auto& [own, other, is_left_out] : {std::tuple(41.0F, 0.0F, true),
                                                  {39.0F, 0.0F, false},
                                                  {81.0F, 10.0F, true},
                                                  {79.0F, 10.0F, false}}) {
      LevelRun run(1, {.algorithm = algorithm});
      run.move(0, own);
      run.move(1, other);
      run.simulation.average();
      EXPECT_NEAR(run.fleet.get()[2][0], is_left_out ? 1 : 1 + own / 3, 1e-3)
          << algorithm << ", change " << own;
    }
  }
}

TEST(JumpLimit, AGradientIsLeftOutAbove1000TimesEveryOtherAndEveryRecentOne) {
  for (const auto& [recent, own, is_left_out] :
       {std::tuple(1.0F, 1003.0F, true), {1.0F, 997.0F, false}, {2.0F, 1003.0F, false}}) {
    Fleet fleet(3, 8);
    Fleet gradients(3, 8);
    Simulation simulation(fleet.views(), "ring", {.algorithm = "allreduce", .codec = "fp32"});
    for (Weights& it : gradients.peers) it.set(Values(8, recent));
    simulation.reduce_gradients(gradients.views());
    simulation.step();
    for (const Rank rank : {0, 1, 2}) gradients.peers[rank].set(Values(8, rank == 1 ? own : 1));
    simulation.reduce_gradients(gradients.views());
    EXPECT_THAT(gradients.get(), Each(Each(FloatNear(is_left_out ? 1 : (own + 2) / 3, 1e-3))));
  }
}

TEST(Rollback, AfterAJumpComesTwiceTheStalenessPlusTwoRoundsLaterAndOnAGpuOneMore) {
  for (const auto& [staleness, is_as_on_gpu, rounds] :
       {std::tuple(0, false, 2), {3, false, 8}, {0, true, 3}}) {
    Rig rig(3, {.staleness = staleness});
    if (is_as_on_gpu) rig.network.release_steps_early();
    rig.train(10);
    rig.fleet.peers[0].nudge(1, 1e4);
    rig.train(rounds);
    EXPECT_EQ(rig.stats(0).jumps, 0);
    CaptureStderr();
    rig.train(1);
    EXPECT_THAT(GetCapturedStderr(), HasSubstr("warning: a weight of tensor \"w\" jumped"));
    EXPECT_EQ(rig.stats(0).jumps, 1);
    EXPECT_EQ(rig.stats(0).rollbacks, 1);
    EXPECT_THAT(rig.fleet.get(), Each(Each(FloatNear(0, 1.5))));
  }
}

TEST(Rollback, AtItsOwnPaceAPeerWaits66StepsForANeighbourThatTakesNone) {
  Rig rig(2, {.algorithm = "pairwise", .pace = "own"});
  rig.train(10);
  const auto step_alone = [&](int steps) {
    for (; steps > 0; --steps, rig.wait(0.05)) rig.network.begin(0, StepRequest{0.05});
  };
  step_alone(100);
  rig.fleet.peers[0].nudge(1, 1e4);
  step_alone(66);
  EXPECT_EQ(rig.stats(0).jumps, 0);
  step_alone(1);
  EXPECT_EQ(rig.stats(0).jumps, 1);
}

TEST(Rollback, NanIsLoggedWithItsTensorAndAMeanWarnsOnlyOnThePeerThatGaveIt) {
  Rig rig(2);
  CaptureStderr();
  rig.fleet.peers[1].set(Values(Rig::kValues, NAN));
  rig.call_all(StepRequest{});
  rig.network.begin(0, CollectiveRequest{Purpose::kMean, {1}});
  rig.network.begin(1, CollectiveRequest{Purpose::kMean, {NAN}});
  rig.network.settle();
  const std::string log = GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("[peer1] warning: tensor \"w\" held NaN or Inf"));
  EXPECT_THAT(log, HasSubstr("[peer1] warning: mean() got NaN"));
  EXPECT_THAT(log, Not(ContainsRegex("peer0. warning")));
}

TEST(Rollback, TheTenthAfterNanEndsAPeerUnlessAWholeIntervalWasCleanBetween) {
  for (const int clean_rounds : {3, 4}) {
    LevelRun run(1, {.interval = 4});
    const auto poison = [&] {
      run.fleet.peers[0].set(Values(32, NAN));
      run.step(1);
    };
    for (int time = 0; time < 9; ++time) poison();
    run.step(clean_rounds);
    EXPECT_THAT(message_of<Error>(poison),
                HasSubstr(clean_rounds < 4 ? "NaN or Inf 10 times" : "nothing was thrown"));
  }
}

}  // namespace
}  // namespace rumor::test
