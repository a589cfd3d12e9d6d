// The times and limits that docs/guides/failures.md gives for peers that come, go and hang.

#include <gmock/gmock.h>

#include "core/util/text.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::_;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

void let_time_pass(SimNetwork& network, double seconds) {
  for (const double end = network.now() + seconds; network.now() < end; network.settle())
    network.tick(0.05);
}

// Starts a ring of six, and kills one peer before any has weights. Returns each other peer's error,
// or "" if it has started.
std::map<Rank, std::string> errors_after_early_death(Rank victim, bool has_linked) {
  Fleet fleet(6, Rig::kValues);
  SimNetwork network(fleet.views(), make_topology("ring", 6, ""),
                     ValidatedOptions({.start_timeout = 5, .threads = 1}), 0);
  network.links().set_holder([](std::size_t /*to*/, const Message& message) {
    return std::holds_alternative<TensorsRequest>(message);
  });
  if (has_linked) network.settle();
  network.kill(victim);
  network.settle();
  network.links().set_holder(nullptr);
  let_time_pass(network, 10);
  std::map<Rank, std::string> errors;
  for (Rank rank = 0; rank < 6; ++rank) {
    if (rank == victim) continue;
    const std::exception_ptr failure = network.engine(rank).node().failure();
    EXPECT_TRUE(failure || !network.engine(rank).node().busy()) << rank << " still waits";
    errors[rank] = failure ? message_of<PeerFailure>([&] { std::rethrow_exception(failure); }) : "";
  }
  return errors;
}

TEST(Leaving, EveryPeerNamesTheOneThatIsMissingAtTheStart) {
  for (Rank victim = 0; victim < 6; ++victim) {
    EXPECT_THAT(errors_after_early_death(victim, false),
                Each(Pair(_, HasSubstr(cat("\"peer", victim, "\"")))));
  }
}

TEST(Leaving, ADeathDuringTheStartFailsAllOrNoneAndEachNamesIt) {
  int failed_starts = 0;
  for (Rank victim = 0; victim < 6; ++victim) {
    SCOPED_TRACE(cat("victim ", victim));
    const std::map<Rank, std::string> errors = errors_after_early_death(victim, true);
    if (std::ranges::all_of(errors, [](const auto& it) { return it.second.empty(); })) continue;
    ++failed_starts;
    EXPECT_THAT(errors, Each(Pair(_, HasSubstr("the run could not start"))));
    EXPECT_THAT(errors, Each(Pair(_, HasSubstr(cat("\"peer", victim, "\"")))));
  }
  EXPECT_GT(failed_starts, 0);
}

TEST(Leaving, AClosedConnectionCostsTheOthersNoStepAndEachLogsTheLoss) {
  Rig rig(5, {.failure_timeout = 1000});
  rig.train(5);
  CaptureStderr();
  rig.network.kill(0);
  rig.train(20);
  const std::string log = GetCapturedStderr();
  for (Rank rank = 1; rank < 5; ++rank) {
    EXPECT_EQ(rig.stats(rank).progress, 25);
    EXPECT_THAT(log, HasSubstr(cat("[peer", rank, "] warning: going on without \"peer0\"")));
  }
}

TEST(Leaving, MinPeersThrowsAfterTwoSecondsOrAFifthOfTheTimeout) {
  for (const auto& [timeout, delay] : {std::pair(60.0, 2.0), {10.0, 2.0}, {5.0, 1.0}}) {
    Rig rig(2, {.failure_timeout = timeout, .min_peers = 2});
    rig.train(5);
    rig.network.kill(1);
    rig.network.settle();
    const double start = rig.network.now();
    while (rig.failure(0).empty() && rig.network.now() < start + 10) rig.train(1);
    EXPECT_NEAR(rig.network.now() - start, delay, 0.15);
    EXPECT_EQ(rig.stats(0).progress, 5);
  }
}

TEST(Leaving, MinPeersAboveHalfLetsOnlyTheMajorityGoOn) {
  Rig rig(5, {.failure_timeout = 1, .min_peers = 3});
  rig.set_cut({0, 1}, true);
  rig.train(100);
  for (const Rank rank : {0, 1}) EXPECT_THAT(rig.failure(rank), HasSubstr("min_peers is 3"));
  for (const Rank rank : {2, 3, 4}) {
    EXPECT_EQ(rig.failure(rank), "");
    EXPECT_GT(rig.stats(rank).progress, 60);
  }
}

TEST(Leaving, PeersThatOnlyDialStayTogetherOnlyWhileOneThatListensIsLeft) {
  Topology topology = make_topology("ring", 4, "");
  topology.addresses = {{"a", 7400}, {}, {"c", 7400}, {}};
  Fleet fleet(4, Rig::kValues);
  SimNetwork network(fleet.views(), topology, ValidatedOptions({.threads = 1}), 0);
  network.settle();
  const auto members_without = [&](Rank victim) {
    network.kill(victim);
    for (int step = 0; step < 200; ++step, let_time_pass(network, 0.05)) {
      for (Rank rank = 0; rank < 4; ++rank) {
        if (network.is_running(rank) && !network.engine(rank).node().busy())
          network.begin(rank, StepRequest{});
      }
    }
    return network.engine(1).node().member_list().present();
  };
  EXPECT_THAT(members_without(0), ElementsAre(1, 2, 3));
  EXPECT_THAT(members_without(2), ElementsAre(1));
}

TEST(Joining, AJoinerGetsTheWeightsAndTheProgressInItsNeighboursNextCall) {
  Rig rig(2);
  rig.network.kill(1);
  rig.train(30);
  rig.restart(1);
  rig.wait(5);
  EXPECT_THAT(rig.fleet.get()[1], Each(1000));
  rig.network.begin(0, PollRequest{});
  rig.network.settle();
  EXPECT_EQ(rig.fleet.get()[1], rig.fleet.get()[0]);
  EXPECT_EQ(rig.stats(1).progress, 30);
  EXPECT_EQ(rig.stats(1).steps, 0);
}

TEST(Joining, WeightsThatAJoinerLoadsBeforeItsFirstStepReachNobody) {
  for (const bool calls_resync : {false, true}) {
    Rig rig(2, {.check_jumps = false});
    rig.network.kill(1);
    rig.train(30);
    const Values trained = rig.fleet.get()[0];
    rig.restart(1);
    rig.call_all(PollRequest{}, 40);
    rig.fleet.peers[1].set(Values(Rig::kValues, 7));
    if (calls_resync) rig.network.begin(1, ResyncRequest{});
    rig.network.settle();
    rig.call_all(StepRequest{}, 20);
    EXPECT_THAT(rig.fleet.get(), Each(trained));
  }
}

TEST(Joining, NobodyJoinsWhileTheTensorsOfAnAverageTravel) {
  Rig rig(3);
  rig.network.kill(2);
  rig.train(30);
  rig.network.links().set_holder([](std::size_t /*to*/, const Message& message) {
    return std::holds_alternative<PartialMean>(message);
  });
  rig.call_all(CollectiveRequest{Purpose::kAverage});
  rig.restart(2);
  rig.wait(5);
  ASSERT_TRUE(rig.node(0).busy());
  EXPECT_THAT(rig.node(2).membership().links(), IsEmpty());
  rig.network.links().set_holder(nullptr);
  rig.call_all(PollRequest{}, 40);
  EXPECT_EQ(rig.fleet.get()[2], rig.fleet.get()[0]);
}

TEST(Joining, APeerJoinsOnceButNotTwiceDuringOneCollective) {
  Rig rig(2);
  rig.train(5);
  rig.network.kill(1);
  rig.wait(1);
  rig.fleet.peers.emplace_back(Values(Rig::kValues));
  // A newcomer that makes no call keeps the collective open.
  rig.network.start(2, rig.fleet.peers[2].views(), {.name = "idle", .contact = 0});
  rig.call_all(PollRequest{}, 40);
  rig.network.begin(0, CollectiveRequest{Purpose::kMean});
  for (const bool is_first : {true, false}) {
    rig.restart(1);
    rig.wait(3);
    ASSERT_TRUE(rig.node(0).busy());
    EXPECT_EQ(rig.node(0).membership().links().contains(1), is_first);
    rig.network.kill(1);
    rig.wait(1);
  }
}

TEST(Joining, AProcessThatClosedItsPeerWaitsOneTimeoutOfTheOthersTraining) {
  Rig rig(2, {.failure_timeout = 3});
  rig.train(5);
  const Hello same_process = {"peer1", rig.node(1).member_list().self().instance ^ 2};
  const Hello other_process = {"peer1", same_process.instance ^ kProcessBits};
  const auto admits = [&](const Hello& hello) {
    return !rig.node(0).membership().objection(1, hello, false);
  };
  rig.network.begin(1, FinishRequest{});
  rig.network.settle();
  rig.train(58);
  EXPECT_FALSE(admits(same_process));
  EXPECT_TRUE(admits(other_process));
  rig.train(4);
  EXPECT_TRUE(admits(same_process));
}

TEST(Joining, ARunTakes4096Names) {
  const Topology topology = make_topology("ring", 2, "");
  MemberList list(topology, {.name = "peer0"}, false);
  const auto add = [&](int number) {
    const std::string name = cat("new", number);
    list.merge(1, {{{.name = name, .id = topology.id_of(name), .version = 1, .contact = 1}}});
  };
  for (int number = 2; number < 4096; ++number) add(number);
  EXPECT_EQ(list.ids().size(), 4096);
  EXPECT_THROW(add(4096), Violation);
  EXPECT_NO_THROW(add(2));
}

TEST(Hanging, APeerIsLeftBehindAtTheStepTimeoutUnlessItCallsCheck) {
  for (const bool calls_check : {false, true}) {
    Rig rig(2, {.overlap = false, .step_timeout = 3});
    rig.train(5);
    const double start = rig.network.now();
    rig.network.begin(0, StepRequest{});
    while (rig.node(0).busy() && rig.network.now() < start + 20) {
      if (calls_check && rig.is_ready(1)) rig.network.begin(1, PollRequest{});
      rig.wait(0.05);
    }
    EXPECT_NEAR(rig.network.now() - start, calls_check ? 20 : 3, 0.15);
  }
}

TEST(Hanging, StalenessCostsOneMoreCopyAndABoundedQueuePerLink) {
  for (const int staleness : {0, 1, 5}) {
    Rig ring(4, {.staleness = staleness});
    ring.train(20);
    EXPECT_EQ(ring.network.engine(0).executor().replicas(), staleness > 0 ? 4 : 2);

    Rig pair(2, {.staleness = staleness});
    const Bytes zero_diff = zeroed_floats(1).slice(0, 1);
    std::size_t longest = 0;
    for (std::uint64_t round = 1; round < 30; ++round) {
      pair.network.links().send(1,
                                Publication{.round = round, .degree = 1, .payload = {zero_diff}});
      pair.network.settle();
      longest = std::max(longest, pair.network.queued(1));
    }
    EXPECT_EQ(longest, 2 * staleness + 6);
  }
}

}  // namespace
}  // namespace rumor::test
