// Defines a new update rule, and trains with it. The product knows nothing of this file.

#include <gmock/gmock.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <latch>

#include "algorithms/gossip/gossip_rounds.h"
#include "runtime/checkpoint/archive.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

// Gossip with momentum on the pull:  v = v / 4 + pull;  x += v.
UpdateRule heavy_ball_rule(const RuleContext& /*run*/) {
  UpdateRule rule;
  const Operand v = rule.add_state({.name = "velocity", .given_to_joiners = true});
  rule.mix = {{v, 0.25F * v, kPull}, {kLive, kLive, v}};
  return rule;
}

const Algorithm kHeavyBall = {"heavy_ball", make_gossip_rounds, heavy_ball_rule,
                              CodecUse::kKeepError};
const Algorithm& registered = register_algorithm(kHeavyBall);

const Options kHeavyBallOptions = {.algorithm = "heavy_ball", .overlap = false, .init = "keep"};

// One SGD step toward the peer's own target. The best common model is the mean of the targets.
void descend(Weights& weights, float target) {
  Values values = weights.get();
  for (float& value : values) value -= 0.02F * (value - target);
  weights.set(values);
}

std::string velocity_in(const std::vector<std::byte>& checkpoint) {
  return std::string(text_of(Archive(checkpoint, "Peer").get("memory")));
}

TEST(NewUpdateRule, DoesItsArithmetic) {
  Weights a({0});
  Weights b({8});
  Simulation simulation({a.views(), b.views()}, "", kHeavyBallOptions);
  for (const float expected : {4.0F, 5.0F, 4.25F, 3.8125F}) {
    simulation.step();
    EXPECT_EQ(a.get()[0], expected);
  }
}

TEST(NewUpdateRule, TrainsAlikeInTheSimulatorAndOverGrpcAcrossACheckpoint) {
  Fleet simulated(3, 3000);
  Fleet real = simulated;
  Simulation simulation(simulated.views(), "", kHeavyBallOptions);
  for (int step = 0; step < 300; ++step) {
    for (Rank rank = 0; rank < 3; ++rank) descend(simulated.peers[rank], static_cast<float>(rank));
    simulation.step();
  }
  EXPECT_THAT(simulated.get(), testing::Each(testing::Each(testing::FloatNear(1, 0.03F))));

  std::vector<std::vector<std::byte>> checkpoints(3);
  for (const int last_step : {5, 300}) {
    const LocalRun run(3);
    const auto errors = run.run([&](Rank rank) {
      Peer peer(real.peers[rank].views(), run.options(rank, kHeavyBallOptions));
      if (!checkpoints[rank].empty()) peer.load_state_dict(checkpoints[rank]);
      while (std::cmp_less(peer.stats().progress, last_step)) {
        descend(real.peers[rank], static_cast<float>(rank));
        peer.step();
      }
      checkpoints[rank] = peer.state_dict();
      peer.mean(0);
    });
    EXPECT_THAT(errors, testing::Each(""));
  }
  EXPECT_EQ(real.get(), simulated.get());
}

TEST(NewUpdateRule, AJoinerGetsTheStateAndTrainsOn) {
  Fleet fleet(3, 3000);
  const LocalRun run(2);
  std::latch trained(2);
  std::vector<std::string> velocities(3);
  const auto errors = LocalRun::run(3, [&](Rank rank) {
    if (rank == 2) trained.wait();
    Peer peer(fleet.peers[rank].views(), run.options(rank, kHeavyBallOptions));
    const auto train = [&](int steps) {
      for (int step = 0; step < steps; ++step, peer.step())
        descend(fleet.peers[rank], static_cast<float>(rank));
    };
    if (rank < 2) train(3);
    velocities[rank] = velocity_in(peer.state_dict());
    if (rank < 2) trained.count_down();
    while (peer.members().size() < 3) peer.check();
    peer.mean(0);
    train(400);
    peer.average();
  });
  EXPECT_THAT(errors, testing::Each(""));
  EXPECT_NE(velocities[0], velocities[1]);
  EXPECT_THAT(velocities[2], testing::AnyOf(velocities[0], velocities[1]));
  EXPECT_THAT(fleet.get(), testing::Each(testing::Each(testing::FloatNear(1, 0.03F))));
}

}  // namespace
}  // namespace rumor::test
