#include <gmock/gmock.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <cmath>

#include "tests/support/local_run.h"
#include "tests/support/rig.h"
#include "tests/support/script.h"

namespace rumor::test {
namespace {

using ::testing::AnyOf;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::Field;
using ::testing::FloatNear;
using ::testing::Pointwise;

Options pairwise(int staleness = 0, double momentum = 0.9) {
  return {.algorithm = "pairwise",
          .codec = "minmax4:block=5",
          .interval = 4,
          .failure_timeout = 1,
          .staleness = staleness,
          .outer_momentum = momentum};
}

std::vector<Reference> references_of(Rig& rig, Rank rank) {
  return rig.node(rank).protocol().references();
}

Values momentum_of(Rig& rig, Rank rank) {
  const auto memory = rig.network.engine(rank).executor().read_memory();
  return {memory.begin(), memory.end()};
}

TEST(PairwiseTurns, APeerSendsOneOfferPerRoundWhateverItsDegree) {
  constexpr std::size_t kCount = std::size_t{16} * 2048;
  for (const char* graph : {"ring", "hypercube", "complete"}) {
    Fleet fleet(8, kCount);
    Simulation simulation(fleet.views(), graph,
                          {.algorithm = "pairwise", .codec = "minmax3", .interval = 16});
    const std::uint64_t before = simulation.stats(3).bytes_sent;
    for (std::uint64_t step = 0; step < 32; ++step, simulation.step()) {
      for (Weights& peer : fleet.peers) peer.nudge(step);
    }
    // One block, its range, and a byte that says that it is present.
    EXPECT_EQ(simulation.stats(3).bytes_sent - before, 32 * (2048 * 3 / 8 + 8 + 1)) << graph;
  }
}

TEST(PairwiseTurns, NoDelayOrCodecLosesAnyTraining) {
  for (const int staleness : {0, 2, 50}) {
    Rig rig(5, pairwise(staleness, 0));
    Fleet unmixed = rig.fleet;
    for (std::uint64_t step = 0; step < 100; ++step, rig.call_all(StepRequest{})) {
      for (Rank rank = 0; rank < 5; ++rank) {
        for (Fleet* fleet : {&rig.fleet, &unmixed}) fleet->peers[rank].nudge(5 * step + rank);
      }
    }
    rig.call_all(StepRequest{}, 200);
    EXPECT_THAT(rig.fleet.mean(), Pointwise(DoubleNear(1e-5), unmixed.mean()));
    EXPECT_LT(rig.fleet.disagreement(), 1e-3 * unmixed.disagreement());
  }
}

TEST(PairwiseTurns, TimingChangesNoBitEvenWithStaleness) {
  const std::string steps(20, 's');
  const std::vector<std::string> scripts(5, steps + "M" + steps + "A" + steps + "MC");
  for (const auto& [staleness, overlap] : {std::pair(0, true), {0, false}, {3, true}}) {
    Options options = pairwise(staleness);
    options.overlap = overlap;
    const Played first = play(scripts, "ring", options, 0);
    for (std::uint64_t seed = 1; seed < 10; ++seed)
      ASSERT_EQ(play(scripts, "ring", options, seed).weights, first.weights) << staleness;
  }
}

TEST(PairwiseTurns, AnAverageLeavesAllPeersEqualAndEveryLinkWarm) {
  for (const int staleness : {0, 2}) {
    Rig rig(4, pairwise(staleness, 0));
    rig.train(21);
    rig.call_all(CollectiveRequest{Purpose::kAverage});
    const Values average = rig.fleet.get()[0];
    for (int step = 0; step < 12; ++step) {
      rig.call_all(StepRequest{});
      ASSERT_THAT(rig.fleet.get(), Each(average));
      ASSERT_THAT(references_of(rig, 1), Each(Field(&Reference::cold_turns, 0)));
    }
  }
}

TEST(PairwiseTurns, AJoinerGetsTheMomentumAndItsLinksWarmUpWithoutASnapshot) {
  Rig rig(4, pairwise());
  rig.train(40);
  rig.network.kill(2);
  rig.train(20);
  rig.restart(2);
  for (int poll = 0; poll < 40; ++poll) {
    for (const Rank rank : {0, 1, 3}) rig.network.begin(rank, PollRequest{});
    rig.wait(0.05);
  }
  ASSERT_TRUE(rig.is_ready(2));
  EXPECT_THAT(momentum_of(rig, 2), AnyOf(momentum_of(rig, 1), momentum_of(rig, 3)));
  EXPECT_NE(momentum_of(rig, 2), Values(momentum_of(rig, 2).size()));

  const std::uint64_t before = rig.stats(2).bytes_sent;
  rig.train(1);
  EXPECT_LT(rig.stats(2).bytes_sent - before, Rig::kValues);
  rig.train(8);
  EXPECT_THAT(references_of(rig, 2), Each(Field(&Reference::cold_turns, ::testing::Gt(0))));
  rig.call_all(StepRequest{}, 600);
  EXPECT_LT(rig.fleet.disagreement(), 0.01);
}

TEST(PairwiseTurns, ANewLinkAddsNoCodecErrorToPeersThatAlmostAgree) {
  Fleet fleet(2, 4096);
  fleet.peers[1] = fleet.peers[0];
  fleet.peers[1].nudge(1, 0.005F);
  const double at_first = fleet.disagreement();
  Simulation simulation(fleet.views(), "",
                        {.algorithm = "pairwise", .codec = "minmax4", .init = "keep"});
  for (int step = 0; step < 5; ++step) {
    simulation.step();
    ASSERT_LE(fleet.disagreement(), 1.001 * at_first) << step;
  }
  EXPECT_LT(fleet.disagreement(), 0.1 * at_first);
}

TEST(PairwiseTurns, TheSurvivorsOfTwoDeathsStillAgree) {
  Rig rig(8, pairwise());
  rig.train(30);
  rig.network.kill(1);
  rig.network.kill(5, true);
  rig.train(100);
  rig.call_all(StepRequest{}, 600);
  for (const Rank rank : {2, 3, 4, 6, 7})
    EXPECT_THAT(rig.fleet.get()[rank], Pointwise(FloatNear(1e-3F), rig.fleet.get()[0]));
}

TEST(PairwiseTurns, PeersThatWakeUpAddNoStepsToTheProgressWhateverTheStaleness) {
  for (const int staleness : {0, 8}) {
    Rig rig(6,
            {.algorithm = "pairwise", .interval = 1, .failure_timeout = 1, .staleness = staleness});
    rig.train(20);
    for (const bool is_frozen : {true, false}) {
      for (Rank rank = 1; rank < 6; ++rank) rig.network.set_frozen(rank, is_frozen);
      rig.train(150);
    }
    ASSERT_EQ(rig.node(3).adoptions(), 1);
    EXPECT_NEAR(rig.stats(0).progress, rig.stats(0).steps, 3) << staleness;
  }
}

TEST(PairwiseTurns, NanIsRolledBackAndReachesNeitherMomentumNorNeighbour) {
  Rig rig(3, pairwise());
  rig.train(10);
  rig.fleet.peers[1].set(Values(Rig::kValues, NAN));
  rig.train(30);
  EXPECT_EQ(rig.stats(1).rollbacks, 1);
  EXPECT_EQ(rig.stats(0).rollbacks, 0);
  EXPECT_THAT(rig.fleet.get(), Each(Each(FloatNear(0, 2))));
  EXPECT_THAT(momentum_of(rig, 1), Each(FloatNear(0, 1)));
}

TEST(PairwiseTurns, WeightsThatTheUserLoadsDoNotCoastOnTheOldMomentum) {
  Rig rig(3, pairwise());
  rig.train(30);
  const Values loaded = random_values(Rig::kValues, 99);
  for (Weights& peer : rig.fleet.peers) peer.set(loaded);
  rig.call_all(ResyncRequest{});
  rig.call_all(StepRequest{}, 30);
  EXPECT_THAT(rig.fleet.get(), Each(loaded));
}

TEST(PairwiseTurns, ADamagedReferenceIsFoundAndStartsAgain) {
  Rig rig(2, pairwise());
  rig.train(10);
  rig.network.engine(0).executor().backend().clear_replica(0);
  rig.train(3);
  EXPECT_GT(rig.node(1).membership().violations(), 0);
  const std::vector<Values> before = rig.fleet.get();
  rig.call_all(StepRequest{}, 300);
  EXPECT_LT(rig.fleet.disagreement(), 1e-3);
  EXPECT_THAT(rig.fleet.get()[0], Pointwise(FloatNear(0.5F), before[0]));
}

TEST(PairwiseTurns, TrainsAlikeInTheSimulatorAndOverGrpcAcrossACheckpoint) {
  Options options = {.algorithm = "pairwise", .codec = "minmax4", .interval = 3};
  for (const bool overlap : {true, false}) {
    options.overlap = overlap;
    Fleet simulated(3, 30'000);
    Fleet real = simulated;
    Simulation simulation(simulated.views(), "", options);
    for (std::uint64_t step = 0; step < 60; ++step, simulation.step()) {
      for (Rank rank = 0; rank < 3; ++rank) simulated.peers[rank].nudge(3 * step + rank);
    }
    std::vector<std::vector<std::byte>> checkpoints(3);
    for (const std::uint64_t last_step : {31, 60}) {
      const LocalRun run(3);
      const auto errors = run.run([&](Rank rank) {
        Peer peer(real.peers[rank].views(), run.options(rank, options));
        if (!checkpoints[rank].empty()) peer.load_state_dict(checkpoints[rank]);
        for (; peer.stats().progress < last_step; peer.step())
          real.peers[rank].nudge(3 * peer.stats().progress + rank);
        checkpoints[rank] = peer.state_dict();
        peer.mean(0);
      });
      ASSERT_THAT(errors, Each(""));
    }
    EXPECT_TRUE(real.get() == simulated.get()) << "overlap " << overlap;
  }
}

}  // namespace
}  // namespace rumor::test
