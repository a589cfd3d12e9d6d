// Links that close before any peer has weights.

#include <gmock/gmock.h>

#include "core/util/text.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Ne;
using ::testing::Pointwise;

// A ring whose peers are all still starting, each with other weights.
struct StartingRing {
  StartingRing(std::size_t size, Options options, std::uint64_t seed = 0)
      : fleet(size, Rig::kValues),
        network(fleet.views(), make_topology("ring", size, ""), with_one_thread(std::move(options)),
                seed, SimNetwork::Pieces::kTiny) {}

  static ValidatedOptions with_one_thread(Options options) {
    options.threads = 1;
    return ValidatedOptions(options);
  }
  const Node& node(Rank rank) { return network.engine(rank).node(); }

  // A peer that has started keeps making calls, so that the others can take its weights.
  void wait(double seconds) {
    for (const double end = network.now() + seconds; network.now() < end; network.settle()) {
      for (Rank rank = 0; rank < fleet.peers.size(); ++rank) {
        if (network.is_running(rank) && !node(rank).busy() && !node(rank).failure())
          network.begin(rank, PollRequest{});
      }
      network.tick(0.05);
    }
  }

  // Each peer's error, or "" if it has none.
  std::vector<std::string> errors() {
    std::vector<std::string> all;
    for (Rank rank = 0; rank < fleet.peers.size(); ++rank) {
      if (!network.is_running(rank)) continue;
      const std::exception_ptr failure = node(rank).failure();
      all.push_back(failure ? message_of<PeerFailure>([&] { std::rethrow_exception(failure); })
                            : "");
    }
    return all;
  }

  Fleet fleet;
  SimNetwork network;
};

TEST(EarlyLoss, ALinkThatClosesAtAnyMomentAndOpensAgainDoesNoHarm) {
  for (const Options& options : {Options{}, Options{.algorithm = "allreduce"},
                                 Options{.algorithm = "pairwise"}, Options{.preset = "wan"}}) {
    for (const std::size_t size : {2, 3, 6}) {
      for (std::size_t moment = 0; moment < 12 * size; ++moment) {
        SCOPED_TRACE(cat(options.algorithm, options.preset, ", ", size, " peers, ", moment));
        StartingRing ring(size, options, moment);
        const Values first = ring.fleet.peers[0].get();
        for (std::size_t event = 0; event < moment; ++event) ring.network.advance();
        ring.network.links().reset(moment % size, (moment + 1) % size);
        ring.wait(3);
        ASSERT_THAT(ring.errors(), Each(""));
        ASSERT_THAT(ring.fleet.get(), Each(first));
        for (Rank rank = 0; rank < size; ++rank) ASSERT_EQ(ring.node(rank).adoptions(), 0);
      }
    }
  }
}

TEST(EarlyLoss, PeersStillWaitForLateOnesAfterALinkHasOpenedAgain) {
  for (const std::string init : {"broadcast", "keep"}) {
    StartingRing ring(6, {.init = init});
    const Values first = ring.fleet.peers[0].get();
    const auto mean = ring.fleet.mean();
    for (const Rank late : {0, 4}) ring.network.kill(late);
    ring.wait(1);
    ring.network.links().reset(1, 2);
    for (const Rank late : {4, 0}) {
      ring.wait(30);
      ASSERT_THAT(ring.errors(), Each(""));
      ASSERT_TRUE(ring.node(1).busy());
      ring.network.start(late, ring.fleet.peers[late].views(), {});
    }
    ring.wait(5);
    ASSERT_THAT(ring.errors(), Each(""));
    for (Rank rank = 0; rank < 6; ++rank)
      ring.network.begin(rank, CollectiveRequest{Purpose::kAverage});
    ring.wait(1);
    const Values expected = init == "keep" ? Values(mean.begin(), mean.end()) : first;
    EXPECT_THAT(ring.fleet.get(), Each(Pointwise(FloatNear(1e-6), expected)));
  }
}

TEST(EarlyLoss, TheWaitForLatePeersEndsAtTheStartTimeoutAndNamesTheMissingPeer) {
  StartingRing ring(4, {.start_timeout = 20});
  ring.network.kill(3);
  ring.wait(1);
  ring.network.links().reset(0, 1);
  ring.wait(18);
  ASSERT_THAT(ring.errors(), Each(""));
  ring.wait(2);
  EXPECT_THAT(ring.errors(), Each(HasSubstr("waited 20 s for all 4 peers, and 3 are here. "
                                            "Missing: peer \"peer3\"")));
}

TEST(EarlyLoss, ADeathEndsTheWaitForLatePeersAtOnce) {
  StartingRing ring(6, {});
  ring.network.kill(5);
  ring.wait(1);
  ring.network.links().reset(0, 1);
  ring.wait(5);
  ring.network.kill(2);
  ring.wait(3);
  EXPECT_THAT(ring.errors(), Each(HasSubstr("the run could not start")));
  EXPECT_THAT(ring.errors(), Each(HasSubstr("\"peer2\"")));
}

TEST(EarlyLoss, AfterAnyMixOfClosedLinksAndRestartsAllPeersStartOrAllFail) {
  constexpr int kSeeds = 300;
  int starts = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const std::size_t size = 2 + random.below(6);
    StartingRing ring(size, {.failure_timeout = 1, .start_timeout = 3}, seed);
    const Values first = ring.fleet.peers[0].get();
    ring.network.set_delay(random.below(2) == 0 ? 0 : 0.02);
    for (std::size_t faults = 1 + random.below(5); faults > 0; --faults) {
      for (std::size_t events = random.below(10 * size); events > 0; --events) {
        if (!ring.network.advance()) ring.network.tick(0.005);
      }
      const Rank rank = random.below(size);
      if (random.below(3) > 0) {
        ring.network.links().reset(rank, (rank + 1) % size);
      } else {
        ring.network.kill(rank);
        ring.network.start(rank, ring.fleet.peers[rank].views(), {});
      }
    }
    ring.network.set_delay(0);
    ring.wait(8);
    if (ring.node(0).failure()) {
      ASSERT_THAT(ring.errors(), Each(Ne("")));
      continue;
    }
    ++starts;
    ASSERT_THAT(ring.errors(), Each(""));
    ASSERT_THAT(ring.fleet.get(), Each(first));
  }
  // A start fails if the only peer that has weights dies.
  EXPECT_GT(starts, 0.9 * kSeeds);
}

TEST(EarlyLoss, APeerThatWaitsForAllDoesNotHoldUpPeersWithAQuorum) {
  StartingRing ring(3, {});
  ring.network.kill(2);
  ring.wait(1);
  ring.network.links().set_filter([](std::size_t from, std::size_t /*to*/, Message& message) {
    if (auto* members = std::get_if<Members>(&message); members != nullptr && from == 1) {
      for (Member& record : members->records) record.uses_quorum = true;
    }
    return true;
  });
  ring.network.links().reset(0, 1);
  ring.wait(2);
  EXPECT_THAT(ring.errors()[0], HasSubstr("If other peers set start_peers, set it here too."));
}

}  // namespace
}  // namespace rumor::test
