// Peers that fail, return, join and stop: on threads, over real gRPC on loopback.

#include <gmock/gmock.h>
#include <rumor/peer.h>

#include <atomic>
#include <latch>
#include <thread>

#include "core/util/text.h"
#include "runtime/admin/admin_client.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

void step_until(Peer& peer, const std::function<bool()>& done) {
  for (; !done(); std::this_thread::sleep_for(1ms)) peer.step();
}

TEST(Recovery, TheOthersAverageWithoutAPeerThatFails) {
  const LocalRun run(6);
  Fleet fleet(6, 100);
  const auto errors = run.run([&](Rank rank) {
    Peer peer(fleet.peers[rank].views(), run.options(rank, {.init = "keep"}));
    peer.mean(0.0);
    if (rank == 0 || rank == 3) throw Error("failed");
    for (int step = 0; step < 20; ++step) peer.step();
    EXPECT_THAT(peer.gather({1.0}),
                ElementsAre(Key("peer1"), Key("peer2"), Key("peer4"), Key("peer5")));
    EXPECT_THAT(peer.average(), ElementsAre("peer0", "peer3"));
  });
  EXPECT_THAT(errors, ElementsAre("failed", "", "", "failed", "", ""));
  for (const Rank rank : {2, 4, 5}) EXPECT_EQ(fleet.get()[rank], fleet.get()[1]);
}

TEST(Recovery, MinPeersEndsAllWithTheReasonAndLeavesTheStateToSave) {
  const LocalRun run(4);
  EXPECT_THAT(run.run([&](Rank rank) {
    Weights weights(Values(10, 1));
    Peer peer(weights.views(), run.options(rank, {.failure_timeout = 2, .min_peers = 4}));
    peer.mean(0.0);
    if (rank == 2) return peer.abort("out of tea.");
    EXPECT_THAT(message_of<PeerFailure>([&] { step_until(peer, [] { return false; }); }),
                AllOf(HasSubstr("min_peers is 4"), HasSubstr("\"peer2\" stopped: out of tea.")));
    Weights loaded((Values(10)));
    Peer(loaded.views()).load_state_dict(peer.state_dict());
    EXPECT_EQ(loaded.get(), weights.get());
  }),
              Each(""));
}

TEST(Recovery, ARestartedFirstPeerTakesTheOthersTensorsOverAnyCheckpoint) {
  std::vector<std::byte> of_another_run;
  {
    Weights weights(Values(100, 77));
    std::int64_t buffer = 0;
    Peer peer({weights.views()[0], {"buffer", &buffer, {}, {}, DType::kInt64, Role::kBuffer}});
    for (int step = 0; step < 20'000; ++step) peer.step();
    of_another_run = peer.state_dict();
  }
  const LocalRun run(3);
  std::atomic<bool> back = false;
  EXPECT_THAT(run.run([&](Rank rank) {
    Weights weights(Values(100, 1));
    std::int64_t buffer = 5;
    auto views = weights.views();
    views.push_back({"buffer", &buffer, {}, {}, DType::kInt64, Role::kBuffer});
    std::optional<Peer> peer(std::in_place, views, run.options(rank));
    peer->step();
    peer->mean(0.0);
    if (rank == 0) {
      peer->abort("a test.");
      weights.set(Values(100, 1000));
      buffer = 0;
      peer.emplace(views, run.options(rank));
      peer->load_state_dict(of_another_run);
      EXPECT_EQ(buffer, 5);
      back = true;
    }
    step_until(*peer, [&] { return back.load(); });
    peer->average();
    EXPECT_THAT(weights.get(), Each(1));
  }),
              Each(""));
}

TEST(Recovery, AProcessThatHasClosedItsPeerCanJoinTheSameRunAgain) {
  const LocalRun run(3);
  std::atomic<bool> back = false;
  EXPECT_THAT(run.run([&](Rank rank) {
    Weights weights(Values(100, 1));
    const Options options = run.options(rank, {.failure_timeout = 2, .start_timeout = 60});
    std::optional<Peer> peer(std::in_place, weights.views(), options);
    peer->step();
    if (rank == 1) {
      peer.reset();
      weights.set(Values(100, 1000));
      peer.emplace(weights.views(), options);
      back = true;
    }
    step_until(*peer, [&] { return back.load(); });
    EXPECT_THAT(peer->average(), ElementsAre());
    EXPECT_THAT(weights.get(), Each(1));
  }),
              Each(""));
}

TEST(Recovery, NewcomersJoinKnowingOneAddress) {
  const LocalRun run(2);
  const PortReservation port;
  std::atomic<int> joined = 0;
  const auto take_part = [&](const Options& options, float start) {
    Weights weights(Values(100, start));
    Peer peer(weights.views(), options);
    if (!options.join.empty()) {
      EXPECT_EQ(peer.rank(), 2 + joined++);
    }
    step_until(peer, [&] { return joined == 2; });
    EXPECT_EQ(peer.gather({}).size(), 4);
    EXPECT_THAT(weights.get(), Each(1));
  };
  const std::string token = run.options(0).token;
  // The second only dials, and knows only the first.
  const std::jthread first(take_part,
                           Options{.name = "x",
                                   .token = token,
                                   .join = run.topology().addresses[1].text(),
                                   .address = port.address().text()},
                           9);
  const std::jthread second([&] {
    while (joined == 0) std::this_thread::sleep_for(10ms);
    take_part({.token = token, .join = port.address().text()}, 9);
  });
  EXPECT_THAT(run.run([&](Rank rank) { take_part(run.options(rank), 1); }), Each(""));
}

TEST(Recovery, APeerThatDiffersIsRefusedAndTheRunGoesOn) {
  const LocalRun run(2);
  std::atomic<bool> refused = false;
  const std::jthread newcomer([&] {
    const Options options = {
        .codec = "fp32", .token = run.options(0).token, .join = run.topology().addresses[0].text()};
    EXPECT_THAT(message_of<PeerFailure>([&] { Peer({}, options); }),
                HasSubstr("differ in their codec"));
    refused = true;
  });
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank));
    step_until(peer, [&] { return refused.load(); });
    EXPECT_EQ(peer.gather({}).size(), 2);
  }),
              Each(""));
}

TEST(Recovery, StatusAndStopNeedTheToken) {
  const LocalRun run(3);
  std::latch started(3);
  const std::jthread admin_client([&] {
    started.wait();
    const std::vector<Contact> contact = {{"peer1", run.topology().addresses[1]}};
    const Answer refusal = ask(contact, {.stop = true}, {"guess"}, 60s)[0];
    EXPECT_THAT(refusal.error, HasSubstr("wrong token"));
    const Status status = ask(contact, {}, {run.options(0).token}, 60s)[0].status.value();
    EXPECT_FALSE(status.stopping());
    EXPECT_EQ(status.links().at(0).name(), "peer0");
    EXPECT_EQ(status.links().at(1).name(), "peer2");
    ask(contact, {.stop = true}, {run.options(0).token}, 60s);
  });
  std::vector<std::uint64_t> rounds(3);
  EXPECT_THAT(run.run([&](Rank rank) {
    Peer peer({}, run.options(rank));
    started.count_down();
    EXPECT_THROW(step_until(peer, [] { return false; }), Stopped);
    rounds[rank] = peer.stats().rounds;
  }),
              Each(""));
  EXPECT_THAT(rounds, Each(rounds[0]));
}

TEST(Recovery, FortyStepsEqualTwentyAndTwenty) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    std::vector<std::vector<std::byte>> states(3);
    const auto train = [&](std::uint64_t end, bool resume) {
      const LocalRun run(3);
      Fleet fleet(3, 5000, dtype);
      EXPECT_THAT(run.run([&](Rank rank) {
        Peer peer(fleet.peers[rank].views(), run.options(rank, {.interval = 3}));
        if (resume) peer.load_state_dict(states[rank]);
        for (std::uint64_t step = peer.stats().progress; step < end; ++step) {
          fleet.peers[rank].nudge(step * 3 + rank);
          peer.step();
        }
        states[rank] = peer.state_dict();
      }),
                  Each(""));
      return std::pair(fleet.get(), states);
    };
    const auto whole = train(40, false);
    EXPECT_FALSE(train(20, false) == whole);
    EXPECT_TRUE(train(40, true) == whole);
  }
}

TEST(Recovery, ALatecomerWhoseCheckpointIsAheadOfTheQuorumIsRefusedAndKeepsIt) {
  Fleet fleet(2, 100);
  std::vector<std::byte> ahead;
  {
    Peer alone(fleet.peers[1].views());
    for (int step = 0; step < 500; ++step) alone.step();
    ahead = alone.state_dict();
  }
  const LocalRun run(2);
  std::atomic<int> stage = 0;
  const auto errors = run.run([&](Rank rank) {
    while (rank == 1 && stage == 0) std::this_thread::yield();
    Peer peer(fleet.peers[rank].views(),
              run.options(rank, {.failure_timeout = 2, .start_peers = 1}));
    if (rank == 1) {
      EXPECT_THAT(
          message_of([&] { peer.load_state_dict(ahead); }),
          ::testing::HasSubstr(
              "is of step 500, but the run has started without this peer, and is only at step 1"));
      stage = 2;
      return;
    }
    peer.step();
    for (stage = 1; stage == 1; std::this_thread::yield()) peer.check();
  });
  EXPECT_THAT(errors, ::testing::Each(""));
}

TEST(Recovery, ABadStateIsNamedAndChangesNothing) {
  Weights weights(Values(10, 1));
  Peer peer(weights.views());
  const std::vector<std::byte> state = peer.state_dict();
  weights.set(Values(10, 2));
  for (std::size_t at = 0; at < state.size(); ++at) {
    std::vector<std::byte> damaged = state;
    damaged[at] ^= std::byte{4};
    ASSERT_THAT(message_of([&] { peer.load_state_dict(damaged); }), HasSubstr("is damaged"));
    ASSERT_THAT(message_of([&] { peer.load_state_dict({state.data(), at}); }),
                HasSubstr("is damaged"));
  }
  EXPECT_THAT(weights.get(), Each(2));
  Weights other((Values(11)));
  EXPECT_THAT(
      message_of([&] { Peer(other.views()).load_state_dict(state); }),
      HasSubstr("it has weight \"w\" float32[10] where this one has weight \"w\" float32[11]"));
}

}  // namespace
}  // namespace rumor::test
