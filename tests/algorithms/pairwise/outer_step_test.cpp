#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "algorithms/pairwise/momentum_share.h"
#include "algorithms/pairwise/outer_schedule.h"
#include "tests/support/fleet.h"
#include "topology/generators.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;

constexpr std::uint64_t kLateStep = 1'000'000;

// DiLoCo as its paper gives it, on one value.
struct Diloco {
  void step(double progress) {
    momentum = 0.8 * momentum + progress;
    weight += 0.7 * (progress + 0.8 * momentum);
  }

  double weight = 0;
  double momentum = 0;
};

TEST(OuterStep, TheMeanOfThePeersFollowsDiloco) {
  for (const std::size_t size : {1, 2, 5, 8}) {
    Fleet fleet(size, 1);
    for (Weights& peer : fleet.peers) peer.set({0});
    Simulation simulation(fleet.views(), "ring",
                          {.algorithm = "pairwise",
                           .codec = "fp32",
                           .interval = 16,
                           .check_jumps = false,
                           .outer_lr = 0.7,
                           .outer_momentum = 0.8});
    Diloco diloco;
    for (std::uint64_t turn = 0; turn < 20; ++turn) {
      for (std::uint64_t step = 0; step < 16; ++step) {
        for (Rank rank = 0; rank < size; ++rank)
          fleet.peers[rank].nudge((turn * 16 + step) * size + rank);
        if (step == 15) diloco.step(fleet.mean()[0] - diloco.weight);
        simulation.step();
      }
      ASSERT_NEAR(fleet.mean()[0], diloco.weight, 1e-5) << size << " peers, turn " << turn;
    }
  }
}

TEST(OuterStep, TheDefaultMomentumStartsAtZeroAndAGivenOneDoesNot) {
  EXPECT_EQ(outer_step({}, 16, 8, 0).momentum_gain, 0);
  EXPECT_FLOAT_EQ(outer_step({}, 16, 8, 360).decay, 0.45F);
  EXPECT_FLOAT_EQ(outer_step({}, 32, 8, 720).decay, 0.45F);
  EXPECT_FLOAT_EQ(outer_step({}, 16, 8, kLateStep).decay, 0.9F);
  EXPECT_EQ(outer_step({}, 16, 8, kLateStep).progress_gain, 0);
  EXPECT_FLOAT_EQ(outer_step({.outer_momentum = 0.5}, 16, 8, 0).decay, 0.5F);
  EXPECT_FLOAT_EQ(outer_step({.outer_lr = 0.5}, 16, 8, 0).decay, 0.9F);
}

TEST(OuterStep, SteadyProgressIsMultipliedAlikeAtEveryInterval) {
  for (const int interval : {1, 4, 16, 24}) {
    Weights weights({0});
    Simulation simulation({weights.views()}, "",
                          {.algorithm = "pairwise", .interval = interval, .outer_lr = 0.5});
    const auto train = [&](int steps) {
      const float before = weights.get()[0];
      for (int step = 0; step < steps; ++step, simulation.step())
        weights.set({weights.get()[0] + 1.0F / 1024});
      return (weights.get()[0] - before) * 1024 / static_cast<float>(steps);
    };
    train(2400);
    EXPECT_NEAR(train(48), 0.5 / (1 - 0.9), 0.01) << interval;
  }
}

TEST(OuterStep, TheDefaultMultipliesProgressByAtMostTheNumberOfPeers) {
  for (const std::size_t size : {2, 3, 5, 6, 8}) {
    Fleet fleet(size, 1);
    for (Weights& peer : fleet.peers) peer.set({0});
    Simulation simulation(fleet.views(), "ring",
                          {.algorithm = "pairwise", .codec = "fp32", .interval = 16, .threads = 1});
    const auto train = [&](int steps) {
      const double before = fleet.mean()[0];
      for (int step = 0; step < steps; ++step, simulation.step()) {
        for (Weights& peer : fleet.peers) peer.set({peer.get()[0] + 1.0F / 1024});
      }
      return (fleet.mean()[0] - before) * 1024 / steps;
    };
    for (int turn = 0; turn < 150; ++turn) ASSERT_GT(train(16), 0.99) << size << " peers";
    EXPECT_NEAR(train(48), std::min(static_cast<double>(size), 1 / (1 - 0.9 * 0.9)), 0.01) << size;
  }
}

TEST(OuterStep, APeerThatRunsByItselfTrainsAsWithoutRumor) {
  Fleet fleet(1, 10);
  Fleet plain = fleet;
  Simulation simulation(fleet.views(), "", {.algorithm = "pairwise"});
  for (std::uint64_t step = 0; step < 500; ++step, simulation.step()) {
    for (Fleet* it : {&fleet, &plain}) it->peers[0].nudge(step);
  }
  EXPECT_EQ(fleet.get(), plain.get());
}

TEST(OuterStep, ItsOptionsAreRefusedOutOfRangeAndUnderOtherAlgorithms) {
  const auto refusal = [](const Options& options) {
    return message_of([&] { const Simulation simulation(Fleet(2, 1).views(), "", options); });
  };
  EXPECT_THAT(refusal({.outer_momentum = 0}), HasSubstr("only the algorithm pairwise takes it"));
  EXPECT_THAT(refusal({.algorithm = "pairwise", .outer_momentum = 1}), HasSubstr("from 0 to 0.99"));
  EXPECT_THAT(refusal({.algorithm = "pairwise", .outer_lr = NAN}), HasSubstr("outer_lr is nan"));
  EXPECT_THAT(refusal({.algorithm = "pairwise", .codec = "sign"}), HasSubstr("would diverge"));
}

TEST(MomentumShare, IsWholeOnARingAndFallsWithMoreMatchings) {
  const auto share_on = [](const Graph& graph) {
    return choose_momentum_share(split_into_matchings(graph), outer_step({}, 16, 8, kLateStep));
  };
  EXPECT_EQ(share_on(ring_graph(16)), 1);
  EXPECT_EQ(share_on(hypercube_graph(16)), 0.5);
  EXPECT_LE(share_on(hypercube_graph(256)), 0.25);
}

// With a share of 1, the hypercubes here swing apart.
TEST(MomentumShare, LetsPeersAgreeOnTheirMeanOnEveryGraph) {
  const std::vector<std::pair<const char*, std::size_t>> graphs = {
      {"ring", 3},
      {"ring", 9},
      {"torus", 15},
      {"random", 20},
      {"hypercube", 32},
      {"hypercube", 21},
      {"complete", 12},
      {"one_peer_exponential", 10},
      {"{edges: [[0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [0, 6]]}", 7},
      {"{edges: [[0, 1, 0.5], [1, 2, 0.1], [2, 3, 0.3]]}", 4}};
  for (const auto& [graph, size] : graphs) {
    Fleet fleet(size, 1);
    const auto mean = static_cast<float>(fleet.mean()[0]);
    Simulation simulation(fleet.views(), graph,
                          {.algorithm = "pairwise",
                           .codec = "fp32",
                           .interval = 16,
                           .init = "keep",
                           .threads = 1,
                           .outer_lr = 0.7});
    for (int step = 0; step < 16 * 150; ++step) simulation.step();
    EXPECT_THAT(fleet.get(), Each(Each(FloatNear(mean, 0.01F)))) << graph << " " << size;
  }
}

}  // namespace
}  // namespace rumor::test
