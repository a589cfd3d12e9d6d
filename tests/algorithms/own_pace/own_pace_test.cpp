#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <cmath>

#include "algorithms/own_pace/mixing_watch.h"
#include "algorithms/pairwise/outer_schedule.h"
#include "tests/support/rig.h"
#include "tests/support/script.h"

namespace rumor::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Pointwise;

Options own_pace(const Interval& interval = 4) {
  return {.algorithm = "pairwise",
          .codec = "minmax4:block=5",
          .interval = interval,
          .failure_timeout = 1,
          .outer_momentum = 0,
          .pace = "own"};
}

// Peers whose steps take different numbers of ticks. `unmixed` takes the same steps without gossip.
struct PacedRun {
  explicit PacedRun(std::size_t size, const Options& options = own_pace(),
                    const std::string& graph = "ring")
      : rig(size, options, graph), unmixed(rig.fleet), ticks_per_step(size, 1) {}

  void run(std::uint64_t ticks, float step_size = 0.01F) {
    for (const std::uint64_t end = tick + ticks; tick < end; ++tick, rig.wait(0.05)) {
      for (Rank rank = 0; rank < ticks_per_step.size(); ++rank) {
        if (tick % ticks_per_step[rank] != 0 || !rig.is_ready(rank)) continue;
        for (Fleet* fleet : {&rig.fleet, &unmixed})
          fleet->peers[rank].nudge(64 * tick + rank, step_size);
        rig.network.begin(rank, StepRequest{0.05 * static_cast<double>(ticks_per_step[rank])});
      }
      for (Rank rank = 0; rank < ticks_per_step.size(); ++rank) {
        if (rig.network.is_running(rank))
          longest_queue = std::max(longest_queue, rig.network.queued(rank));
      }
    }
  }

  // Lets one offer or answer through to that peer every so many ticks.
  void throttle(Rank slow, std::uint64_t ticks) {
    rig.network.links().set_holder(
        [=, this, next = tick](std::size_t to, const Message& message) mutable {
          if (to != slow || !std::holds_alternative<Publication>(message)) return false;
          if (tick < next) return true;
          next = tick + ticks;
          return false;
        });
  }

  void expect_average_to_hold_every_step() {
    rig.network.links().set_holder({});
    rig.call_all(CollectiveRequest{Purpose::kAverage});
    rig.wait(0.2);
    EXPECT_THAT(rig.fleet.get(), Each(rig.fleet.get()[0]));
    EXPECT_THAT(rig.fleet.mean(), Pointwise(DoubleNear(1e-5), unmixed.mean()));
  }

  Rig rig;
  Fleet unmixed;
  std::vector<std::uint64_t> ticks_per_step;
  std::uint64_t tick = 0;
  std::size_t longest_queue = 0;
};

TEST(OwnPace, ASlowPeerSlowsNobodyAndAllItsStepsReachTheMean) {
  for (const Rank slow : {0, 2, 4}) {
    for (const std::uint64_t slowdown : {3, 11}) {
      PacedRun run(5);
      run.ticks_per_step[slow] = slowdown;
      run.run(199);
      EXPECT_EQ(run.rig.stats((slow + 1) % 5).steps, 199);
      EXPECT_EQ(run.rig.stats((slow + 1) % 5).progress, 199);
      EXPECT_EQ(run.rig.stats(slow).steps, 198 / slowdown + 1);
      EXPECT_GE(run.rig.stats(slow).progress, 197);
      EXPECT_LT(run.rig.fleet.disagreement(), 0.5 * run.unmixed.disagreement());
      run.expect_average_to_hold_every_step();
    }
  }
}

TEST(OwnPace, TheBurstsOfPeersThatShareACoreDoNotAddUpInTheProgress) {
  Rig rig(3, own_pace());
  for (int burst = 0; burst < 30; ++burst) {
    for (int step = 0; step < 20; ++step, rig.network.settle())
      rig.network.begin(burst % 3, StepRequest{});
  }
  for (Rank rank = 0; rank < 3; ++rank) EXPECT_EQ(rig.stats(rank).progress, 200);
}

TEST(OwnPace, ASlowPeerEndsOneStepAfterTheFastOneOrCountsOnAloneIfThatIsLost) {
  for (const bool is_lost : {false, true}) {
    PacedRun run(2);
    run.ticks_per_step[1] = 1000;
    run.run(50);
    is_lost ? run.rig.network.kill(0)
            : run.rig.network.begin(0, CollectiveRequest{Purpose::kAverage});
    run.rig.wait(0.05);
    run.rig.call_all(StepRequest{}, is_lost ? 10 : 1);
    EXPECT_NEAR(run.rig.stats(1).progress, is_lost ? 60 : 50, is_lost ? 1 : 0);
  }
}

TEST(OwnPace, ThePeersConvergeOnAnyGraphWhateverTheDelays) {
  for (const char* graph : {"ring", "hypercube", "complete"}) {
    for (const int interval : {1, 4}) {
      PacedRun run(8, own_pace(interval), graph);
      run.rig.network.set_delay(0.1);
      run.ticks_per_step = {1, 5, 1, 2, 1, 1, 9, 1};
      run.run(100);
      run.run(1500, 0);
      EXPECT_LT(run.rig.fleet.disagreement(), 1e-3 * run.unmixed.disagreement())
          << graph << interval;
      EXPECT_THAT(run.rig.fleet.mean(), Pointwise(DoubleNear(1e-4), run.unmixed.mean()));
    }
  }
}

TEST(OwnPace, ASlowLinkKeepsAShortQueueAndStillMixesEverySlice) {
  for (const Rank slow : {0, 1}) {
    PacedRun run(2, own_pace(8));
    run.throttle(slow, 8);
    run.run(200);
    EXPECT_EQ(run.rig.stats(0).steps, 200);
    EXPECT_EQ(run.rig.stats(1).steps, 200);
    EXPECT_LE(run.longest_queue, 5);
    run.run(600, 0);
    EXPECT_LT(run.rig.fleet.disagreement(), 1e-3 * run.unmixed.disagreement());
    run.expect_average_to_hold_every_step();
  }
}

TEST(OwnPace, ALinkThatCarriesNothingHoldsABoundedQueue) {
  Options options = own_pace();
  options.failure_timeout = 1000;
  PacedRun run(3, options);
  run.rig.set_cut({1}, true);
  run.run(500);
  EXPECT_EQ(run.rig.stats(1).steps, 500);
  EXPECT_LE(run.rig.network.links().longest_queue([](const Message& /*any*/) { return true; }), 16);
  run.rig.set_cut({1}, false);
  run.run(20);
  run.expect_average_to_hold_every_step();
}

TEST(OwnPace, PeersThatEndAtDifferentTimesGetOneAverage) {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    const Played played =
        play({"sssssssssMsssA", "MA", "ssMsssssssssssssA", "sssMA"}, "ring", own_pace(2), seed);
    EXPECT_THAT(played.weights, Each(played.weights[0]));
    EXPECT_THAT(played.means, Each(std::vector{2.5}));
  }
}

TEST(OwnPace, AJoinerThatBeginsLateCatchesUpAndDragsNobodyBack) {
  for (const bool is_download_slow : {true, false}) {
    Rig rig(4, own_pace());
    const auto climb = [&](int steps, const std::vector<Rank>& ranks) {
      for (int step = 0; step < steps; ++step, rig.wait(0.05)) {
        for (const Rank rank : ranks) {
          if (!rig.is_ready(rank)) continue;
          Values values = rig.fleet.peers[rank].get();
          for (float& value : values) value += 0.01F;
          rig.fleet.peers[rank].set(values);
          rig.network.begin(rank, StepRequest{});
        }
      }
    };
    const Values start = rig.fleet.get()[0];
    rig.network.kill(2);
    climb(40, {0, 1, 3});
    rig.restart(2);
    rig.network.links().set_holder([&](std::size_t /*to*/, const Message& message) {
      return is_download_slow && std::holds_alternative<Tensors>(message);
    });
    climb(200, {0, 1, 3});
    ASSERT_EQ(rig.is_ready(2), !is_download_slow);
    rig.network.links().set_holder({});
    climb(100, {0, 1, 2, 3});
    ASSERT_EQ(rig.stats(0).steps, 340);
    EXPECT_GE(rig.stats(2).progress, 338);
    // An even exchange would cost everyone a quarter of 200 steps.
    for (const Values& values : rig.fleet.get()) {
      for (std::size_t i = 0; i < values.size(); ++i) EXPECT_NEAR(values[i] - start[i], 3.4, 0.06);
    }
  }
}

TEST(OwnPace, AnAnswerThatHasArrivedCountsEvenIfItsLinkThenCloses) {
  PacedRun run(2);
  run.run(20);
  run.rig.network.begin(1, StepRequest{});
  run.rig.wait(0.05);
  run.rig.network.kill(1);
  run.rig.wait(0.05);
  run.rig.network.begin(0, StepRequest{});
  run.rig.wait(0.05);
  EXPECT_THAT(run.rig.fleet.mean(), Pointwise(DoubleNear(1e-6), run.unmixed.mean()));
}

TEST(OwnPace, PeersThatTrainWhileAnotherStillLoadsItsCheckpointTakeItsWeights) {
  PacedRun first(3);
  first.run(500);
  const Values trained = first.rig.fleet.get()[2];
  PacedRun second(3);
  second.ticks_per_step[2] = 1000;
  second.tick = 1;
  second.run(100, 0);
  second.rig.network.restore(2, first.rig.network.save(2));
  second.ticks_per_step[2] = 1;
  second.run(60, 0);
  for (Rank rank = 0; rank < 3; ++rank) {
    EXPECT_THAT(second.rig.fleet.get()[rank], Pointwise(::testing::FloatNear(1e-3F), trained));
    EXPECT_GT(second.rig.stats(rank).progress, 500);
  }
}

TEST(OwnPace, ADivergingPeerIsRolledBackAndHarmsNobody) {
  PacedRun run(4);
  run.ticks_per_step[2] = 3;
  run.run(21);
  run.rig.fleet.peers[1].nudge(1, 1e4F);
  run.run(60);
  EXPECT_EQ(run.rig.stats(1).jumps, 1);
  for (const Values& values : run.rig.fleet.get())
    EXPECT_THAT(values, Each(::testing::FloatNear(0, 2)));
}

TEST(OwnPace, AReferenceThatDiffersIsNoticedAndStartsAgain) {
  PacedRun run(2);
  run.run(20);
  run.rig.network.engine(1).executor().backend().clear_replica(0);
  run.run(20);
  EXPECT_EQ(run.rig.node(1).membership().violations(), 1);
  run.run(100, 0);
  EXPECT_LT(run.rig.fleet.disagreement(), 1e-3 * run.unmixed.disagreement());
  run.expect_average_to_hold_every_step();
}

TEST(OwnPace, AutoFollowsTheTypicalLinkAndNotTheSlowest) {
  Fleet fleet(5, 1 << 14);
  SimNetwork network(fleet.views(), make_topology("ring", 5, ""),
                     ValidatedOptions({.codec = "fp32", .threads = 1, .preset = "wan"}), 0);
  // The whole model takes 18 steps on most links, and 500 on those to peer 0.
  network.links().set_filter([](std::size_t /*from*/, std::size_t to, Message& message) {
    if (auto* probe = std::get_if<Probe>(&message)) probe->seconds = to == 0 ? 250 : 9;
    return true;
  });
  network.settle();
  for (int step = 0; step < 20; ++step) {
    for (Rank rank = 0; rank < 5; ++rank) network.begin(rank, StepRequest{0.5});
    network.settle();
    for (Rank rank = 0; rank < 5; ++rank)
      ASSERT_EQ(network.engine(rank).stats().interval, 32) << step;
  }
}

TEST(OwnPace, ASimulationRunsThePreset) {
  Fleet fleet(4, 5000);
  Simulation simulation(fleet.views(), "", {.init = "keep", .outer_momentum = 0, .preset = "wan"});
  const std::vector<double> mean = fleet.mean();
  const double before = fleet.disagreement();
  for (int step = 0; step < 200; ++step) simulation.step();
  EXPECT_LT(fleet.disagreement(), 1e-3 * before);
  simulation.average();
  EXPECT_THAT(fleet.mean(), Pointwise(DoubleNear(1e-5), mean));
}

TEST(OwnPace, OptionsThatMakeAStepWaitAreRefused) {
  EXPECT_THAT(message_of([] { return ValidatedOptions({.staleness = 2, .preset = "wan"}); }),
              HasSubstr("staleness says how long a step waits"));
  EXPECT_THAT(message_of([] { return ValidatedOptions({.pace = "own"}); }),
              HasSubstr("only the algorithm pairwise takes it"));
}

TEST(OuterStep, OneRepeatedStepEqualsIdleStepsAndThenARealOne) {
  const OuterStep step = outer_step({.outer_lr = 0.7, .outer_momentum = 0.9}, 16, 4, 0);
  const auto take = [](const OuterStep& it, double progress, double& x, double& m) {
    x += progress + it.progress_gain * progress + it.momentum_gain * m;
    m = it.decay * m + progress;
  };
  double x = 0;
  double m = 3;
  for (const double progress : {0.0, 0.0, 0.0, 2.0}) take(step, progress, x, m);
  double at_once = 0;
  double its_momentum = 3;
  take(repeated(step, 4), 2, at_once, its_momentum);
  EXPECT_NEAR(at_once, x, 1e-5);
  EXPECT_NEAR(its_momentum, m, 1e-5);
}

TEST(MixingWatch, WarnsOnceOfAnEdgeThatMixesFarTooSeldomAndSaysWhenItRecovers) {
  MixingWatch watch;
  std::uint64_t round = 0;
  const auto warnings_at = [&](std::uint64_t rounds_per_exchange) {
    std::vector<std::string> warnings;
    for (const std::uint64_t end = round + 1000; round < end; ++round) {
      if (round % rounds_per_exchange == 0) watch.on_exchange(true, 8);
      if (auto warning = watch.check({round, 0.1 * static_cast<double>(round)}, {8, 2, 30}))
        warnings.push_back(*warning);
      if (watch.take_has_recovered()) warnings.emplace_back("recovered");
    }
    return warnings;
  };
  EXPECT_THAT(warnings_at(10), ::testing::IsEmpty());
  EXPECT_THAT(warnings_at(40),
              ::testing::ElementsAre(HasSubstr(
                  "has not mixed all weights for 128 steps (13 s), and should do so every 16")));
  EXPECT_THAT(warnings_at(2), ::testing::ElementsAre("recovered"));
}

}  // namespace
}  // namespace rumor::test
