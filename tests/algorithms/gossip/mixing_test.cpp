// Given weights, time-varying graphs and skew_correction.

#include "algorithms/gossip/mixing.h"

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "core/util/text.h"
#include "tests/support/fleet.h"
#include "tests/support/script.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

Values blend(const Values& own, const Values& other, float share) {
  Values mixed(own.size());
  std::ranges::transform(own, other, mixed.begin(),
                         [=](float a, float b) { return a + share * (b - a); });
  return mixed;
}

TEST(GivenWeights, AreWhatPeersMixWith) {
  Fleet fleet(3, 50);
  const std::vector<Values> before = fleet.get();
  Simulation(fleet.views(), "{edges: [[0, 1, 0.6], [2, 1, 0.1]]}",
             {.codec = "fp32", .init = "keep"})
      .step();
  EXPECT_THAT(fleet.get()[0], Pointwise(FloatNear(1e-6F), blend(before[0], before[1], 0.6F)));
  EXPECT_THAT(fleet.get()[2], Pointwise(FloatNear(1e-6F), blend(before[2], before[1], 0.1F)));
}

TEST(GivenWeights, GiveWayToALinkThatHealingAdds) {
  const Topology ring =
      make_topology("{edges: [[0, 1, 0.9], [1, 2, 0.05], [2, 3, 0.05], [3, 0, 0.05]]}", 4, "");
  Fleet fleet(4, 1);
  const SimNetwork network(fleet.views(), ring, ValidatedOptions({}), 0);
  const Mixing mixing(network.context(), 1);
  EXPECT_TRUE(mixing.is_extra_link(3));
  EXPECT_FLOAT_EQ(mixing.weight(0, {.degree = 2}, {.degree = 2}), 0.9F);
  EXPECT_FLOAT_EQ(mixing.weight(0, {.degree = 2}, {.degree = 2, .has_extra_links = true}),
                  1.0F / 3);
  EXPECT_FLOAT_EQ(mixing.weight(2, {.degree = 2, .has_extra_links = true}, {.degree = 2}), 0.05F);
}

TEST(Rotation, OnePeerExponentialGivesTheExactMeanInLogRoundsOfOnePayload) {
  for (const bool overlap : {true, false}) {
    Fleet fleet(16, 3000);
    const std::vector<double> mean = fleet.mean();
    Simulation simulation(fleet.views(), "one_peer_exponential",
                          {.codec = "fp32", .overlap = overlap, .init = "keep"});
    const std::uint64_t sent = simulation.stats(5).bytes_sent;
    for (int round = 0; round < 4; ++round) {
      EXPECT_GT(fleet.disagreement(), 1);
      simulation.step();
    }
    EXPECT_THAT(fleet.get(), Each(Pointwise(FloatNear(1e-6F), Values(mean.begin(), mean.end()))));
    EXPECT_EQ(simulation.stats(5).bytes_sent - sent, 4 * (1 + 3000 * sizeof(float)));
    EXPECT_THAT(message_of([&] { simulation.replica(0, 1); }), HasSubstr("keeps no replicas"));
  }
}

TEST(Rotation, ShiftOneAveragesWithBaguasPartnerAndThenTakesTheStep) {
  Fleet fleet(6, 50);
  Simulation simulation(fleet.views(), "shift_one", {.codec = "fp32", .init = "keep"});
  const std::vector<std::vector<Rank>> partners = {
      {3, 4, 5, 0, 1, 2}, {4, 5, 3, 2, 0, 1}, {5, 3, 4, 1, 2, 0}, {3, 4, 5, 0, 1, 2}};
  for (const std::vector<Rank>& partner : partners) {
    const std::vector<Values> before = fleet.get();
    for (Rank rank = 0; rank < 6; ++rank) fleet.peers[rank].nudge(rank);
    simulation.step();
    for (Rank rank = 0; rank < 6; ++rank) {
      Weights expected(blend(before[rank], before[partner[rank]], 0.5F));
      expected.nudge(rank);
      EXPECT_THAT(fleet.get()[rank], Pointwise(FloatNear(1e-6F), expected.get()));
    }
  }
}

TEST(Rotation, AnyNumberOfPeersAgreesWithinTheCodecsStepAndKeepsTheMean) {
  for (const char* graph : {"one_peer_exponential", "shift_one"}) {
    for (const std::size_t size : {1, 2, 3, 7, 12}) {
      Fleet fleet(size, 100);
      const std::vector<double> mean = fleet.mean();
      Simulation simulation(fleet.views(), graph,
                            {.codec = "minmax8:block=16", .interval = 2, .init = "keep"});
      for (int round = 0; round < 80; ++round) simulation.step();
      EXPECT_THAT(fleet.mean(), Pointwise(DoubleNear(1e-6), mean)) << graph << size;
      EXPECT_THAT(fleet.get(), Each(Pointwise(FloatNear(0.02F), fleet.get()[0]))) << graph << size;
    }
  }
}

TEST(Rotation, TimingChangesNoBitAndADeathHoldsNobodyUp) {
  const std::vector<std::string> scripts = {"sssAsRsM", "sAsssM", "ssAssM", "sssAsM", "AsssM"};
  for (const char* graph : {"one_peer_exponential", "shift_one"}) {
    const Played first = play(scripts, graph, {}, 0);
    for (std::uint64_t seed = 1; seed < 10; ++seed) {
      EXPECT_TRUE(play(scripts, graph, {}, seed) == first) << graph << seed;
      EXPECT_TRUE(play(scripts, graph, {}, seed, Death{seed % 5, 10 * seed}).killed);
    }
  }
}

TEST(Rotation, NaNStaysHome) {
  Fleet fleet(4, 100);
  Simulation simulation(fleet.views(), "shift_one", {.codec = "fp32"});
  const Values start = fleet.get()[0];
  fleet.peers[1].set(Values(100, NAN));
  simulation.step();
  simulation.step();
  EXPECT_THAT(fleet.get(), Each(start));
  EXPECT_EQ(simulation.stats(1).rollbacks, 1);
}

// Each peer descends toward a point of its own. Returns how far apart they end.
double spread_under_skew(const std::string& graph, std::size_t size, const Options& options) {
  Fleet fleet(size, 20);
  const std::vector<Values> goals = fleet.get();
  const std::vector<double> best = fleet.mean();
  Simulation simulation(fleet.views(), graph, options);
  for (int round = 0; round < 300; ++round) {
    for (Rank rank = 0; rank < size; ++rank) {
      fleet.peers[rank].set(blend(fleet.peers[rank].get(), goals[rank], 0.05F));
    }
    simulation.step();
  }
  EXPECT_THAT(fleet.mean(), Pointwise(DoubleNear(1e-4), best)) << graph;
  return fleet.disagreement();
}

TEST(SkewCorrection, RemovesMostOfTheDriftOnEveryGraph) {
  for (const char* graph : {"ring", "torus", "random", "exponential", "one_peer_exponential"}) {
    const std::size_t size = graph == std::string("one_peer_exponential") ? 12 : 16;
    EXPECT_LT(spread_under_skew(graph, size, {.codec = "fp32", .skew_correction = true}),
              spread_under_skew(graph, size, {.codec = "fp32", .overlap = false}) / 5)
        << graph;
  }
}

TEST(SkewCorrection, AndARotationResumeBitForBit) {
  for (const bool corrects : {true, false}) {
    Fleet whole(4, 100);
    Fleet resumed = whole;
    const auto start = [&](Fleet& fleet) {
      auto network =
          std::make_unique<SimNetwork>(fleet.views(), make_topology("one_peer_exponential", 4, ""),
                                       ValidatedOptions({.skew_correction = corrects}), 0);
      network->settle();
      return network;
    };
    const auto train = [](SimNetwork& network, Fleet& fleet) {
      for (std::uint64_t turn = 0; turn < 20; ++turn) {
        fleet.peers[turn % 4].nudge(turn);
        network.begin(turn % 4, StepRequest{});
        if (turn % 4 == 3) network.settle();
      }
    };
    const auto first = start(whole);
    const auto second = start(resumed);
    train(*first, whole);
    for (Rank rank = 0; rank < 4; ++rank) second->restore(rank, first->save(rank));
    second->settle();
    train(*first, whole);
    train(*second, resumed);
    EXPECT_EQ(resumed.get(), whole.get());
  }
}

TEST(SkewCorrection, OptionsThatDoNotGoTogetherAreRefused) {
  const auto refusal = [](const char* graph, const Options& options) {
    return message_of([&] { const Simulation simulation(Fleet(4, 1).views(), graph, options); });
  };
  EXPECT_THAT(refusal("shift_one", {.skew_correction = true}), HasSubstr("diverges"));
  EXPECT_THAT(refusal("shift_one", {.algorithm = "choco"}), HasSubstr("Use low_precision"));
  EXPECT_THAT(refusal("shift_one", {.staleness = 1}), HasSubstr("staleness must be 0"));
  EXPECT_THAT(refusal("ring", {.staleness = 1, .skew_correction = true}),
              HasSubstr("needs staleness to be 0"));
}

}  // namespace
}  // namespace rumor::test
