#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <cmath>

#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

struct JumpCase {
  const char* name;
  Options options;
  const char* graph = "ring";
  bool is_as_on_gpu = false;
};

class Jumps : public ::testing::TestWithParam<JumpCase> {
 protected:
  Jumps() {
    if (GetParam().is_as_on_gpu) rig.network.release_steps_early();
  }

  std::uint64_t all_jumps() {
    std::uint64_t jumps = 0;
    for (Rank rank = 0; rank < 4; ++rank) jumps += rig.stats(rank).jumps;
    return jumps;
  }

  Rig rig{4, GetParam().options, GetParam().graph};
};

TEST_P(Jumps, OneJumpReachesNobodyAndIsUndone) {
  rig.train(10);
  rig.fleet.peers[1].nudge(1, 1e4);
  rig.train(30);
  EXPECT_THAT(rig.fleet.get(), Each(Each(FloatNear(0, 1.5))));
  EXPECT_EQ(rig.stats(1).jumps, 1);
  EXPECT_EQ(all_jumps(), 1);
}

TEST_P(Jumps, AJumpJustBeforeAnAverageIsLeftOut) {
  rig.train(10);
  rig.fleet.peers[0].nudge(1, 1e4);
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  EXPECT_THAT(rig.fleet.get(), Each(Each(FloatNear(0, 1.5))));
  EXPECT_EQ(rig.stats(0).jumps, 1);
}

TEST_P(Jumps, APeerThatKeepsJumpingFailsAndNamesTheTensor) {
  rig.step_sizes[2] = 1e4;
  EXPECT_THAT(message_of<Error>([&] { rig.train(200); }),
              AllOf(HasSubstr("tensor \"w\" jumped"), HasSubstr("diverged")));
  EXPECT_THAT(rig.fleet.get()[1], Each(FloatNear(0, 1.5)));
}

TEST_P(Jumps, LargeStepsOfAllPeersAreHonest) {
  rig.train(10);
  for (Rank rank = 0; rank < 4; ++rank) rig.step_sizes[rank] = 1e3;
  rig.train(50);
  EXPECT_EQ(all_jumps(), 0);
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  EXPECT_GT(std::ranges::max(rig.fleet.get()[0]), 1e3);
}

TEST_P(Jumps, WeightsThatOnePeerLoadsAreHonest) {
  rig.train(10);
  rig.fleet.peers[3].set(Values(Rig::kValues, 4e4));
  rig.network.begin(3, ResyncRequest{});
  rig.network.settle();
  rig.train(50);
  EXPECT_EQ(all_jumps(), 0);
}

INSTANTIATE_TEST_SUITE_P(
    Settings, Jumps,
    ::testing::Values(
        JumpCase{"defaults", {}}, JumpCase{"no_overlap", {.overlap = false}},
        JumpCase{"interval", {.codec = "minmax4:block=8", .interval = 3}},
        JumpCase{"staleness", {.staleness = 2}},
        JumpCase{"choco", {.algorithm = "choco", .codec = "sign"}},
        JumpCase{"pairwise", {.algorithm = "pairwise"}},
        JumpCase{
            "pairwise_late",
            {.algorithm = "pairwise", .codec = "minmax4:block=8", .interval = 3, .staleness = 2}},
        JumpCase{"defaults_on_gpu", {}, "ring", true},
        JumpCase{"pairwise_on_gpu", {.algorithm = "pairwise"}, "ring", true},
        JumpCase{"own_pace_on_gpu", {.algorithm = "pairwise", .pace = "own"}, "ring", true},
        JumpCase{"allreduce", {.algorithm = "allreduce"}},
        JumpCase{"whole_weights", {}, "one_peer_exponential"}),
    [](const auto& info) { return info.param.name; });

TEST(JumpCheck, CanBeTurnedOff) {
  Rig rig(3, {.check_jumps = false});
  rig.train(10);
  rig.fleet.peers[1].set(Values(Rig::kValues, 3e4));
  rig.train(50);
  EXPECT_THAT(rig.fleet.get(), Each(Each(FloatNear(1e4, 10))));
}

TEST(JumpCheck, PeersThatKeepVeryDifferentStartingWeightsMeetAtTheirMean) {
  Fleet fleet(6, 40);
  for (Weights& weights : fleet.peers) weights.set(Values(40, 0.001F));
  fleet.peers[2].set(Values(40, 6e5));
  Simulation simulation(fleet.views(), "ring", {.init = "keep"});
  for (int step = 0; step < 100; ++step) simulation.step();
  EXPECT_THAT(fleet.get(), Each(Each(FloatNear(1e5, 1))));
}

TEST(JumpCheck, AGradientThatDwarfsAllOthersIsLeftOutOfTheMean) {
  Fleet fleet(3, 40);
  Simulation simulation(fleet.views(), "ring", {.algorithm = "allreduce", .codec = "fp32"});
  Fleet gradients(3, 40);
  for (const Rank rank : {0, 1, 2}) gradients.peers[rank].set(Values(40, rank == 1 ? 1e9F : 2));
  simulation.reduce_gradients(gradients.views());
  EXPECT_THAT(gradients.get(), Each(Each(2)));
}

TEST(Mean, LeavesOutNumbersThatAreNotFinite) {
  Rig rig(3);
  rig.network.begin(0, CollectiveRequest{Purpose::kMean, {1, 4}});
  rig.network.begin(1, CollectiveRequest{Purpose::kMean, {NAN, 5}});
  rig.network.begin(2, CollectiveRequest{Purpose::kMean, {3, -HUGE_VAL}});
  rig.network.settle();
  for (const Rank rank : {0, 1, 2})
    EXPECT_THAT(rig.network.engine(rank).take_outcome().values, ElementsAre(2, 4.5));
}

TEST(Buffers, AJoinerTakesNoNaNFromItsDonor) {
  Fleet weights(2, 8);
  Fleet buffers(2, 2);
  std::vector<std::vector<TensorView>> views = weights.views();
  for (const Rank rank : {0, 1}) {
    views[rank].push_back(buffers.peers[rank].views()[0]);
    views[rank][1].name = "buffer";
    views[rank][1].role = Role::kBuffer;
  }
  SimNetwork network(views, make_topology("ring", 2, ""), ValidatedOptions({}), 0);
  network.settle();
  network.kill(1);
  buffers.peers[0].set({NAN, 5});
  buffers.peers[1].set({1, 2});
  network.start(1, views[1], {});
  for (int tick = 0; tick < 100; ++tick, network.settle()) {
    if (!network.engine(0).node().busy()) network.begin(0, StepRequest{});
    network.tick(0.05);
  }
  EXPECT_THAT(buffers.get()[1], ElementsAre(1, 5));
}

}  // namespace
}  // namespace rumor::test
