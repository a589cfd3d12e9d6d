// Peers on threads, over real gRPC on loopback.

#include <gmock/gmock.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <atomic>
#include <latch>
#include <thread>

#include "core/util/text.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

void expect_same_as_simulation(std::size_t size, const std::string& graph, DType dtype,
                               std::size_t count, const Options& options) {
  SCOPED_TRACE(cat(size, " peers on ", graph, ", ", options.codec));
  Fleet simulated(size, count, dtype);
  Fleet real = simulated;
  Simulation simulation(simulated.views(), graph, options);
  for (std::uint64_t step = 0; step < 8; ++step) {
    for (Rank rank = 0; rank < size; ++rank) simulated.peers[rank].nudge(step * size + rank);
    simulation.step();
    if (step == 3) simulation.average();
  }

  const LocalRun run(size, graph);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer(real.peers[rank].views(), run.options(rank, options));
    for (std::uint64_t step = 0; step < 8; ++step) {
      real.peers[rank].nudge(step * size + rank);
      peer.step();
      if (step == 3) peer.average();
    }
  }),
              Each(""));
  for (Rank rank = 0; rank < size; ++rank) {
    EXPECT_TRUE(bits_of(real.peers[rank].get()) == bits_of(simulated.peers[rank].get()));
  }
}

TEST(Peer, GivesTheSameBitsAsSimulation) {
  expect_same_as_simulation(1, "ring", DType::kFloat32, 100, {});
  expect_same_as_simulation(2, "ring", DType::kFloat32, 300'001, {});
  expect_same_as_simulation(5, "ring", DType::kBFloat16, 9000, {.interval = 3, .init = "keep"});
  expect_same_as_simulation(6, "torus", DType::kFloat16, 9000,
                            {.codec = "minmax4", .overlap = false});
  expect_same_as_simulation(7, "random", DType::kFloat32, 70'000, {.codec = "fp32:block=0"});
  expect_same_as_simulation(3, "ring", DType::kFloat32, 9000,
                            {.algorithm = "choco", .codec = "sketch"});
  expect_same_as_simulation(5, "one_peer_exponential", DType::kFloat32, 70'000,
                            {.skew_correction = true});
  expect_same_as_simulation(4, "shift_one", DType::kBFloat16, 9000, {.init = "keep"});
}

TEST(Peer, ReplicasEqualTheirOwners) {
  const LocalRun run(4);
  Fleet fleet(4, 5000);
  std::vector<std::vector<Values>> replicas(4);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer(fleet.peers[rank].views(), run.options(rank, {.init = "keep", .remainder = "drop"}));
    for (int step = 0; step < 5; ++step) peer.step();
    for (const std::string& name : peer.neighbours()) {
      replicas[rank].push_back(values_of(peer.replica(name)[0]));
    }
    peer.mean(0.0);
  }),
              Each(""));
  for (Rank rank = 0; rank < 4; ++rank) {
    EXPECT_THAT(replicas[rank],
                ElementsAre(fleet.get()[(rank + 3) % 4], fleet.get()[(rank + 1) % 4]));
  }
}

TEST(Peer, PeersStartInAnyOrderAndStepUnequally) {
  for (const bool first_starts_last : {true, false}) {
    const LocalRun run(4);
    Fleet fleet(4, 100);
    EXPECT_THAT(run.run([&](Rank rank) {
      std::this_thread::sleep_for(100ms * (first_starts_last ? 3 - rank : rank));
      Peer peer(fleet.peers[rank].views(), run.options(rank, {.init = "keep"}));
      for (Rank step = 0; step < 10 * rank; ++step) peer.step();
      EXPECT_EQ(peer.mean(static_cast<double>(rank)), 1.5);
      const Values preview = values_of(peer.averaged()[0]);
      peer.average();
      EXPECT_EQ(fleet.peers[rank].get(), preview);
      EXPECT_EQ(peer.stats().rounds, 30);
    }),
                Each(""));
    EXPECT_THAT(fleet.get(), Each(fleet.peers[0].get()));
  }
}

TEST(Peer, ClosingRightAfterACollectiveLosesNoResult) {
  for (int trial = 0; trial < 25; ++trial) {
    const LocalRun run(5);
    ASSERT_THAT(run.run([&](Rank rank) { EXPECT_EQ(Peer({}, run.options(rank)).mean(2.0), 2); }),
                Each(""));
  }
}

TEST(Peer, ANewPeerMayFollowAClosedOneAtTheSameAddress) {
  const LocalRun run(3);
  EXPECT_THAT(run.run([&](Rank rank) {
    for (std::size_t count = 1; count <= 3; ++count) {
      Weights weights((Values(count)));
      Peer peer(weights.views(), run.options(rank, {.graph = "{edges: [[0, 2], [1, 2]]}"}));
      EXPECT_EQ(peer.neighbours().size(), rank == 2 ? 2 : 1);
      peer.average();
      if (rank == 0) std::this_thread::sleep_for(200ms);
    }
  }),
              Each(""));
}

TEST(Peer, ABusyNeighbourIsNotALostOne) {
  const LocalRun run(2);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank, {.failure_timeout = 2}));
    if (rank == 1) std::this_thread::sleep_for(6s);
    peer.average();
  }),
              Each(""));
}

TEST(Peer, MeanOfUnequalListsIsAMistakeThatEndsNoPeer) {
  const LocalRun run(3);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank));
    EXPECT_THAT(message_of([&] { peer.mean(std::vector<double>(rank / 2)); }),
                HasSubstr("different numbers"));
    EXPECT_THAT(peer.gather(std::vector<double>(rank, 7)).at("peer2"), ElementsAre(7, 7));
  }),
              Each(""));
}

TEST(Peer, EveryWaitCanBeInterrupted) {
  const LocalRun run(2);
  Options options;
  options.interrupted = [] { return true; };
  EXPECT_THROW(Peer({}, run.options(0, options)), Interrupted);
  EXPECT_THROW(Peer({}, run.options(1, options)), Interrupted);

  std::atomic<bool> stop = false;
  std::latch over(1);
  options.interrupted = [&] { return stop.load(); };
  const auto errors = run.run([&](Rank rank) {
    Peer peer({}, run.options(rank, rank == 0 ? options : Options()));
    peer.mean(0.0);
    if (rank == 0) {
      stop = true;
      EXPECT_THROW(peer.average(), Interrupted);
      return over.count_down();
    }
    over.wait();
    EXPECT_EQ(peer.gather({}).size(), 1);
  });
  EXPECT_THAT(errors, Each(""));
}

TEST(Peer, CloseFromAnotherThreadEndsAWait) {
  const LocalRun run(2);
  std::latch over(1);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank));
    if (rank == 1) return over.wait();
    const std::jthread closer([&] {
      std::this_thread::sleep_for(100ms);
      peer.close();
    });
    EXPECT_THAT(message_of([&] { peer.average(); }), HasSubstr("this peer is"));
    over.count_down();
  }),
              Each(""));
}

TEST(Peer, ANeighbourThatNeverStartsIsNamed) {
  const LocalRun run(2);
  for (Rank rank = 0; rank < 2; ++rank) {
    EXPECT_THAT(
        message_of<PeerFailure>([&] { Peer({}, run.options(rank, {.start_timeout = 0.2})); }),
        HasSubstr(cat("waited 0.2 s for peer \"peer", 1 - rank, "\" (127.0.0.1:")));
  }
}

TEST(Peer, AMismatchIsNamedOnEveryPeer) {
  const auto errors_with = [](const Options& odd, std::size_t odd_count) {
    const LocalRun run(4);
    return run.run([&](Rank rank) {
      Weights weights(Values(rank == 2 ? odd_count : 10));
      Peer(weights.views(), run.options(rank, rank == 2 ? odd : Options())).average();
    });
  };
  EXPECT_THAT(errors_with({.codec = "minmax4"}, 10),
              Each(AllOf(HasSubstr("differ in their codec"), HasSubstr("\"peer2\" has minmax4"))));
  EXPECT_THAT(errors_with({.terms = {{"data", "old"}}}, 10), Each(HasSubstr("\"peer2\" has old")));
  EXPECT_THAT(errors_with({}, 11), Each(HasSubstr("\"peer2\" has weight \"w\" float32[11]")));
}

TEST(Peer, AWrongTokenIsNamedAtBothEnds) {
  const LocalRun run(2);
  EXPECT_THAT(
      run.run([&](Rank rank) { Peer({}, run.options(rank, {.token = cat("token", rank)})); }),
      Each(HasSubstr("wrong token")));
}

TEST(Peer, AStrangerDoesNotEndARunThatItsNeighbourJoins) {
  const LocalRun run(2);
  EXPECT_THAT(run.run([&](Rank rank) {
    if (rank == 1) {
      EXPECT_THROW(Peer({}, run.options(1, {.token = "guess"})), PeerFailure);
    }
    EXPECT_EQ(Peer({}, run.options(rank)).mean(1.0), 1);
  }),
              Each(""));
}

TEST(Peer, APortInUseIsNamed) {
  const LocalRun run(2);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank));
    EXPECT_THAT(message_of([&] { Peer({}, run.options(rank)); }),
                HasSubstr(cat("port ", run.topology().addresses[rank].port, " is already in use")));
    peer.average();
  }),
              Each(""));
}

TEST(Peer, ListeningBeyondLoopbackNeedsAToken) {
  const TempFolder folder;
  const std::string file = folder.write(
      "t.yaml", "peers: [{name: a, address: node1:7400}, {name: b, address: node2:7400}]");
  EXPECT_THAT(message_of([&] { Peer({}, {.topology = file, .name = "a"}); }),
              HasSubstr("beyond loopback, with no token"));
}

}  // namespace
}  // namespace rumor::test
