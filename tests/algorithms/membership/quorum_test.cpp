#include <gmock/gmock.h>

#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// A run whose peers start one by one, each with other weights.
struct QuorumRun {
  QuorumRun(std::size_t size, const Options& options)
      : fleet(size, Rig::kValues),
        network(fleet.views(), make_topology("ring", size, ""), ValidatedOptions(options), 0,
                SimNetwork::Pieces::kTiny) {
    for (Rank rank = 0; rank < size; ++rank) network.kill(rank);
  }

  void start(const std::vector<Rank>& ranks) {
    for (const Rank rank : ranks) network.start(rank, fleet.peers[rank].views(), {});
  }
  const Node& node(Rank rank) { return network.engine(rank).node(); }

  void run(int ticks, const Request& request = PollRequest{}) {
    for (; ticks > 0; --ticks, network.tick(0.05), network.settle()) {
      for (Rank rank = 0; rank < fleet.peers.size(); ++rank) {
        if (network.is_running(rank) && !node(rank).busy() && !node(rank).membership().has_left())
          network.begin(rank, request);
      }
    }
  }

  Fleet fleet;
  SimNetwork network;
};

Options quorum_of(int peers) {
  return {.failure_timeout = 1, .start_timeout = 10, .threads = 1, .start_peers = peers};
}

TEST(Quorum, AnyPeersThatAreEnoughStartAndTheOthersJoinWithTheirRanks) {
  for (const std::vector<Rank>& first : {std::vector<Rank>{0, 1}, {1, 3}, {4, 2}}) {
    QuorumRun run(5, quorum_of(2));
    const Values founders = run.fleet.peers[std::ranges::min(first)].get();
    run.start({first[0]});
    run.run(60);
    ASSERT_TRUE(run.node(first[0]).busy());
    run.start({first[1]});
    run.run(80, StepRequest{});
    ASSERT_GT(run.network.engine(first[0]).stats().progress, 10);

    for (Rank rank = 0; rank < 5; ++rank) {
      if (!run.network.is_running(rank)) run.start({rank});
    }
    run.run(80, StepRequest{});
    EXPECT_THAT(run.fleet.get(), Each(founders));
    for (Rank rank = 0; rank < 5; ++rank) {
      EXPECT_EQ(run.node(rank).member_list().present(), (std::vector<Rank>{0, 1, 2, 3, 4}));
      EXPECT_EQ(run.node(rank).adoptions(), 0);
    }
  }
}

TEST(Quorum, PeersThatStartTogetherAllFoundTheRun) {
  QuorumRun run(6, quorum_of(2));
  const Values first = run.fleet.peers[0].get();
  run.start({5, 4, 3, 2, 1, 0});
  run.run(10);
  EXPECT_THAT(run.fleet.get(), Each(first));
  for (Rank rank = 0; rank < 6; ++rank) EXPECT_FALSE(run.node(rank).ignores_checkpoints());
}

TEST(Quorum, TwoQuorumsThatStartApartEndWithTheWeightsOfOne) {
  QuorumRun run(5, quorum_of(2));
  const Values larger = run.fleet.peers[2].get();
  for (const bool is_cut : {true, false}) {
    for (const Rank inside : {0, 1}) {
      for (const Rank outside : {2, 3, 4}) run.network.links().set_cut(inside, outside, is_cut);
    }
    if (is_cut) run.start({0, 1, 2, 3, 4});
    run.run(150, StepRequest{});
    ASSERT_EQ(run.fleet.peers[0].get() == larger, !is_cut);
  }
  EXPECT_THAT(run.fleet.get(), Each(larger));
  EXPECT_EQ(run.node(0).adoptions(), 1);
}

TEST(Quorum, AQuorumThatRestartsOutOfReachDoesNotReplaceTheTrainedWeights) {
  QuorumRun run(3, quorum_of(2));
  const Values trained = run.fleet.peers[0].get();
  run.start({0, 1, 2});
  run.run(1000, StepRequest{});
  run.network.set_frozen(0, true);
  for (const Rank rank : {1, 2}) {
    run.network.kill(rank);
    run.fleet.peers[rank].set(Values(Rig::kValues, 1000));
  }
  run.start({1, 2});
  run.run(150, StepRequest{});
  ASSERT_GT(run.network.engine(1).stats().progress, 50);
  run.network.set_frozen(0, false);
  run.run(100, StepRequest{});
  EXPECT_THAT(run.fleet.get(), Each(trained));
}

TEST(Quorum, ARefusedStrangerEndsNoWaitButARefusedMemberDoes) {
  for (const auto kind : {LinkEnd::Kind::kStranger, LinkEnd::Kind::kRefused}) {
    QuorumRun run(3, quorum_of(2));
    run.start({0});
    run.network.feed(
        0, [&](Engine& it) { it.connections().on_end(1001, "peer2", {kind, "it differs."}); });
    run.run(150);
    EXPECT_EQ(run.node(0).membership().has_left(), kind == LinkEnd::Kind::kRefused);
  }
}

TEST(Quorum, TooFewPeersGiveUpAndNameTheMissing) {
  QuorumRun run(4, quorum_of(3));
  run.start({1, 2});
  run.run(210);
  EXPECT_THAT(
      message_of<PeerFailure>([&] { std::rethrow_exception(run.node(1).failure()); }),
      HasSubstr("start_peers is 3, and 2 are here. Missing: peer \"peer0\", peer \"peer3\""));
}

}  // namespace
}  // namespace rumor::test
