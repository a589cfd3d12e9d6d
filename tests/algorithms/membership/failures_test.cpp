#include <gmock/gmock.h>

#include <algorithm>

#include "core/util/text.h"
#include "tests/support/rig.h"
#include "tests/support/script.h"

namespace rumor::test {
namespace {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// Kills the victim at every point of the run in turn.
void expect_survivors_agree(const std::vector<std::string>& scripts, const std::string& graph,
                            Rank victim) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    for (std::size_t events = 0;; ++events) {
      SCOPED_TRACE(
          cat(scripts[0], " on ", graph, ": ", victim, " dies at ", events, ", seed ", seed));
      Played played = play(scripts, graph, {}, seed, Death{victim, events});
      if (!played.killed) break;
      played.averages.erase(played.averages.begin() + static_cast<std::ptrdiff_t>(victim));
      ASSERT_THAT(played.averages, Each(played.averages[0]));
    }
  }
}

TEST(Failures, SurvivorsGetTheSameAveragesWhoeverDiesWhen) {
  for (Rank victim = 0; victim < 3; ++victim) {
    expect_survivors_agree({"sAsA", "sAsA", "sAsA"}, "ring", victim);
    expect_survivors_agree({"sAsAC", "AssAC", "MsAAC"}, "{edges: [[0, 1], [1, 2]]}", victim);
  }
  expect_survivors_agree(std::vector<std::string>(6, "sAC"), "ring", 0);
  expect_survivors_agree(std::vector<std::string>(4, "AC"), "{edges: [[0, 1], [0, 2], [0, 3]]}", 0);
}

TEST(Failures, TheRingClosesAroundTheDeadAndOpensForThemAgain) {
  Rig rig(8);
  rig.network.kill(0);
  rig.network.kill(4);
  rig.train(10);
  EXPECT_THAT(rig.node(1).membership().links(), ElementsAre(2, 7));
  EXPECT_THAT(rig.node(3).membership().links(), ElementsAre(2, 5));
  rig.restart(0);
  rig.train(60);
  EXPECT_THAT(rig.node(1).membership().links(), ElementsAre(0, 2));
  EXPECT_THAT(rig.node(0).membership().links(), ElementsAre(1, 7));
  EXPECT_THAT(rig.fleet.get()[0], Each(FloatNear(0, 2)));
  EXPECT_NEAR(rig.node(0).protocol().clock().progress, rig.node(1).protocol().clock().progress, 2);
}

TEST(Failures, MixingKeepsTheSurvivorsMeanWhereDegreesHaveChanged) {
  Rig rig(9, {.codec = "fp32", .init = "keep"}, "torus");
  rig.network.kill(4);
  rig.wait(1);
  rig.call_all(StepRequest{}, 3);
  rig.call_all(CollectiveRequest{Purpose::kMean});
  Fleet survivors = rig.fleet;
  survivors.peers.erase(survivors.peers.begin() + 4);
  rig.call_all(StepRequest{}, 100);
  EXPECT_THAT(rig.fleet.get()[0], Pointwise(DoubleNear(1e-5), survivors.mean()));
}

TEST(Failures, AJoinerTakesAnotherDonorIfItsFirstDies) {
  Rig rig(4);
  rig.train(3);
  rig.network.kill(0);
  rig.restart(0);
  std::optional<Rank> donor;
  rig.network.links().set_filter([&](std::size_t from, std::size_t /*to*/, Message& message) {
    if (!std::holds_alternative<Tensors>(message) || donor) return true;
    donor = from;
    return false;
  });
  while (!donor) rig.call_all(PollRequest{});
  rig.network.kill(*donor);
  EXPECT_THAT(rig.fleet.get()[0], Each(1000));
  rig.call_all(PollRequest{}, 30);
  EXPECT_EQ(rig.fleet.get()[0], rig.fleet.get()[4 - *donor]);
}

TEST(Failures, AHealedPartitionMerges) {
  Rig rig(6);
  rig.set_cut({0, 1, 2}, true);
  rig.train(400);
  EXPECT_THAT(rig.node(4).member_list().present(), ElementsAre(3, 4, 5));
  rig.set_cut({0, 1, 2}, false);
  rig.call_all(StepRequest{}, 200);
  EXPECT_EQ(rig.node(4).member_list().present().size(), 6);
  EXPECT_LT(rig.fleet.disagreement(), 1e-4);
}

TEST(Failures, APeerThatOneNeighbourCannotReachStaysAMember) {
  Rig rig(4);
  rig.network.links().set_cut(0, 1, true);
  rig.train(300);
  EXPECT_THAT(rig.node(0).membership().links(), ElementsAre(3));
  EXPECT_EQ(rig.node(0).member_list().present().size(), 4);
  EXPECT_GT(rig.node(0).protocol().clock().round, 100);
}

TEST(Failures, MinPeersStopsAllAndNamesTheLost) {
  Rig rig(5, {.min_peers = 4});
  rig.network.begin(4, FinishRequest{});
  rig.network.kill(2);
  rig.train(100);
  EXPECT_EQ(rig.failure(0), "");
  rig.network.kill(1);
  rig.train(2);
  const std::uint64_t round = rig.node(0).protocol().clock().round;
  rig.train(100);
  EXPECT_EQ(rig.node(0).protocol().clock().round, round);
  for (const Rank rank : {0, 3}) {
    EXPECT_THAT(rig.failure(rank),
                AllOf(HasSubstr("min_peers is 4"), HasSubstr("\"peer1\", \"peer2\"")));
  }
}

TEST(Failures, StalenessBoundsHowFarAPeerRunsAhead) {
  for (const int staleness : {0, 1, 5}) {
    Rig rig(2, {.staleness = staleness});
    for (int step = 0; step < 20 && !rig.node(0).busy(); ++step) {
      rig.network.begin(0, StepRequest{});
      rig.wait(30);
    }
    EXPECT_EQ(rig.node(0).protocol().clock().round, staleness + 1);
    EXPECT_EQ(rig.network.queued(1), staleness + 1);
    EXPECT_THAT(rig.node(0).membership().links(), ElementsAre(1));
  }
}

TEST(Failures, MixingKeepsTheMeanUnderStalenessWithASlowPeer) {
  Rig rig(4, {.codec = "fp32", .staleness = 8});
  std::vector<int> steps(4);
  for (Weights& weights : rig.fleet.peers) weights.set(Values(Rig::kValues));
  rig.call_all(ResyncRequest{});
  for (int tick = 0; steps != std::vector(4, 200); ++tick, rig.wait(0.05)) {
    for (Rank rank = tick % 2; rank < 4; ++rank) {
      if (!rig.is_ready(rank) || steps[rank] == 200) continue;
      ++steps[rank];
      Values values = rig.fleet.get()[rank];
      values[rank] += 1;
      rig.fleet.peers[rank].set(values);
      rig.network.begin(rank, StepRequest{});
    }
  }
  rig.call_all(StepRequest{}, 100);
  for (Rank rank = 0; rank < 4; ++rank) EXPECT_NEAR(rig.fleet.get()[0][rank], 50, 1e-3);
}

TEST(Failures, AFailedStartNamesThePeerThatWasLostFirst) {
  Fleet fleet(4, 40);
  SimNetwork network(fleet.views(), make_topology("{edges: [[0, 1], [0, 2], [0, 3]]}", 4, ""),
                     ValidatedOptions({.threads = 1}), 0);
  network.kill(3);
  for (const Rank rank : {1, 2}) {
    network.settle();
    network.kill(rank);
  }
  for (; network.now() < 60; network.settle()) network.tick(0.05);
  EXPECT_THAT(network.engine(0).node().member_list().self().reason,
              HasSubstr("lost the link to peer \"peer1\""));
}

TEST(Failures, AStoppedRunGoesOnBitForBit) {
  for (const Options& options : {Options{}, Options{.codec = "minmax4:block=16", .interval = 3},
                                 Options{.overlap = false}, Options{.init = "keep"}}) {
    Rig whole(5, options);
    whole.train(40);
    Rig first(5, options);
    first.train(16);
    first.network.feed(3, [](Engine& engine) { engine.halt(); });
    first.train(10);
    EXPECT_THAT(first.failure(0), HasSubstr("after round 20"));

    Rig second(5, options);
    for (Rank rank = 0; rank < 5; ++rank) second.network.restore(rank, first.network.save(rank));
    second.wait(0.05);
    second.train(20);
    EXPECT_EQ(second.fleet.get(), whole.fleet.get());
  }
}

TEST(Failures, APeerWithNoCheckpointFollowsThoseThatResume) {
  Rig first(5);
  for (Weights& weights : first.fleet.peers) weights.set(Values(40, 50));
  first.train(10);
  Rig second(5);
  for (const Rank rank : {1, 2}) second.network.restore(rank, first.network.save(rank));
  second.train(10);
  EXPECT_THAT(second.fleet.get(), Each(Each(FloatNear(50, 1))));
}

}  // namespace
}  // namespace rumor::test
