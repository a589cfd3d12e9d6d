// Each option, by what it does to a run.

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "algorithms/option_table.h"
#include "runtime/grpc/handshake.h"
#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Two peers with one weight each, which start at 0 and 8. Before each step, peer 1's optimizer adds
// 16. Returns peer 0's weight after each step.
Values first_peers_weight(Options options, int steps) {
  Weights a({0});
  Weights b({8});
  if (options.codec == Options().codec) options.codec = "fp32";
  Simulation simulation({a.views(), b.views()}, "", options);
  Values seen;
  for (int step = 0; step < steps; ++step) {
    b.set({b.get()[0] + 16});
    simulation.step();
    seen.push_back(a.get()[0]);
  }
  return seen;
}

TEST(OptionEffect, OverlapMixesEachRoundOneStepLater) {
  EXPECT_THAT(first_peers_weight({.overlap = true}, 3), ElementsAre(0, 8, 16));
  EXPECT_THAT(first_peers_weight({.overlap = false}, 3), ElementsAre(8, 16, 24));
}

TEST(OptionEffect, InitKeepMixesInEachPeersOwnStart) {
  EXPECT_THAT(first_peers_weight({.init = "keep"}, 2), ElementsAre(4, 12));
}

TEST(OptionEffect, GammaScalesThePullExceptInTheFloatSteps) {
  Options options = {.algorithm = "choco", .overlap = false, .gamma = 0.25};
  EXPECT_THAT(first_peers_weight(options, 1), ElementsAre(2));
  options.float_steps = 1;
  EXPECT_THAT(first_peers_weight(options, 2), ElementsAre(8, 10));
}

TEST(OptionEffect, SkewCorrectionAddsTheLastPullAhead) {
  // The gain is 1/2, so the corrections are 4 and -4. They cancel in the mean of two peers, but
  // bring the published weights closer.
  Weights a({0});
  Weights b({16});
  Simulation simulation({a.views(), b.views()}, "",
                        {.codec = "fp32", .init = "keep", .skew_correction = true});
  simulation.step();
  simulation.step();
  EXPECT_FLOAT_EQ(values_of(simulation.replica(1, 0)[0])[0], 8 + 0.99F * 4);
}

// The payload bytes that peer 0 sends in each of the first steps, on a ring of three.
std::vector<std::uint64_t> bytes_per_step(const Options& options, int steps) {
  Fleet fleet(3, 4 * kDefaultBlock);
  Simulation simulation(fleet.views(), "", options);
  std::vector<std::uint64_t> bytes;
  for (int step = 0; step < steps; ++step) {
    const std::uint64_t before = simulation.stats(0).bytes_sent;
    fleet.peers[0].nudge(step);
    simulation.step();
    bytes.push_back(simulation.stats(0).bytes_sent - before);
  }
  return bytes;
}

TEST(OptionEffect, CodecIntervalAndFloatStepsSetTheBytesOfEachStep) {
  // Each of two neighbours gets one byte of presence bits, and then the blocks.
  const auto diff = [](std::uint64_t blocks, std::uint64_t bytes) {
    return 2 * (1 + blocks * bytes);
  };
  EXPECT_THAT(bytes_per_step({}, 1), ElementsAre(diff(4, 8 + 2048)));
  EXPECT_THAT(bytes_per_step({.codec = "minmax4"}, 1), ElementsAre(diff(4, 8 + 1024)));
  EXPECT_THAT(bytes_per_step({.interval = 4}, 1), ElementsAre(diff(1, 8 + 2048)));
  EXPECT_THAT(bytes_per_step({.float_steps = 2}, 3),
              ElementsAre(diff(4, 8192), diff(4, 8192), diff(4, 8 + 2048)));
}

TEST(OptionEffect, SeedChangesARandomCodecAndThreadsChangeNothing) {
  const auto weights_with = [](std::uint64_t seed, int threads) {
    Fleet fleet(2, 300'000);
    Simulation simulation(fleet.views(), "", {.codec = "qsgd", .threads = threads, .seed = seed});
    fleet.peers[0].nudge(0);
    simulation.step();
    return values_of(simulation.replica(1, 0)[0]);
  };
  EXPECT_TRUE(weights_with(1, 1) == weights_with(1, 3));
  EXPECT_FALSE(weights_with(1, 1) == weights_with(2, 1));
}

// The simulated time until peer 0 is no longer busy.
double time_until_idle(SimNetwork& network) {
  for (network.settle(); network.engine(0).node().busy(); network.settle()) network.tick(0.05);
  return network.now();
}

TEST(OptionEffect, FailureTimeoutBoundsTheWaitForASilentNeighbour) {
  for (const double timeout : {2.0, 20.0}) {
    Fleet fleet(2, 4);
    SimNetwork network(fleet.views(), make_topology("ring", 2, ""),
                       ValidatedOptions({.overlap = false, .failure_timeout = timeout}), 0);
    network.settle();
    network.set_frozen(1, true);
    network.begin(0, StepRequest{});
    EXPECT_NEAR(time_until_idle(network), 0.9 * timeout, 0.101 * timeout);
    EXPECT_EQ(network.engine(0).stats().progress, 1);
  }
}

// Peer 0 loses its two neighbours after 0.8 of the timeout. It then searches for the five peers
// behind them in waves of 1, 2 and 2, and each wave takes 0.2 of the timeout.
TEST(OptionEffect, ManySilentPeersDelayACollectiveByTheSearchButNoStep) {
  const auto timeouts_until_end = [](const Request& request) {
    Fleet fleet(8, 4);
    SimNetwork network(fleet.views(), make_topology("ring", 8, ""),
                       ValidatedOptions({.overlap = false, .failure_timeout = 10}), 0);
    network.settle();
    for (Rank rank = 1; rank < 8; ++rank) network.set_frozen(rank, true);
    network.begin(0, request);
    return time_until_idle(network) / 10;
  };
  EXPECT_NEAR(timeouts_until_end(StepRequest{}), 0.8, 0.05);
  EXPECT_NEAR(timeouts_until_end(CollectiveRequest{Purpose::kAverage}), 1.4, 0.05);
}

TEST(OptionEffect, StartTimeoutBoundsTheWaitForANeighbourThatNeverStarts) {
  Fleet fleet(2, 4);
  SimNetwork network(fleet.views(), make_topology("ring", 2, ""),
                     ValidatedOptions({.start_timeout = 7}), 0);
  network.kill(1);
  EXPECT_NEAR(time_until_idle(network), 7, 0.1);
  EXPECT_THAT(
      message_of<PeerFailure>([&] { std::rethrow_exception(network.engine(0).node().failure()); }),
      HasSubstr("waited 7 s"));
}

// Why two peers with these options refuse each other, or "" if they do not.
std::string refusal_between(const Options& ours, const Options& theirs) {
  const auto identity = [](const Options& options) {
    return Identity{"token", RunFingerprint(make_topology("ring", 2, ""), ValidatedOptions(options),
                                            Layout({}))};
  };
  const std::array identities = {identity(ours), identity(theirs)};
  std::array ends = {Handshake(identities[0], {"peer1"}, "peer0"),
                     Handshake(identities[1], {"peer0"}, std::nullopt)};
  try {
    for (std::size_t turn = 0; !ends[0].done() || !ends[1].done(); turn ^= 1) {
      for (const Packet& packet : ends[turn].take_outgoing()) ends[turn ^ 1].receive(packet);
    }
  } catch (const Refusal& refusal) {
    return refusal.reason;
  }
  return "";
}

TEST(OptionEffect, PeersThatDifferInASharedOptionRefuseEachOtherByItsName) {
  const std::map<std::string, std::pair<Options, Options>> pairs = {
      {"algorithm", {{}, {.algorithm = "choco"}}},
      {"codec", {{}, {.codec = "fp16"}}},
      {"gamma", {{.algorithm = "choco"}, {.algorithm = "choco", .gamma = 0.5}}},
      {"float_steps", {{}, {.float_steps = 1}}},
      {"interval", {{}, {.interval = "auto"}}},
      {"skew_correction", {{}, {.skew_correction = true}}},
      {"outer_lr", {{.algorithm = "pairwise"}, {.algorithm = "pairwise", .outer_lr = 1}}},
      {"outer_momentum",
       {{.algorithm = "pairwise"}, {.algorithm = "pairwise", .outer_momentum = 0}}},
      {"pace", {{.algorithm = "pairwise"}, {.algorithm = "pairwise", .pace = "own"}}},
      {"average_codec", {{}, {.average_codec = "bf16"}}},
      {"remainder", {{}, {.remainder = "drop"}}},
      {"buffers", {{}, {.buffers = "first for *"}}},
      {"overlap", {{}, {.overlap = false}}},
      {"staleness", {{}, {.staleness = 1}}},
      {"init", {{}, {.init = "keep"}}},
      {"failure_timeout", {{}, {.failure_timeout = 5}}},
      {"check_jumps", {{}, {.check_jumps = false}}},
      {"seed", {{.algorithm = "allreduce"}, {.algorithm = "allreduce", .seed = 1}}}};
  for (const OptionInfo& option : option_table()) {
    EXPECT_TRUE(!option.has(OptionInfo::kShared) || pairs.contains(option.name)) << option.name;
  }
  for (const auto& [name, pair] : pairs) {
    EXPECT_THAT(refusal_between(pair.first, pair.second),
                HasSubstr("differ in their " + name + ":"));
  }
}

TEST(OptionEffect, BufferRulesThatAreMalformedOrMatchNothingAreNamed) {
  EXPECT_THAT(message_of([] { return ValidatedOptions({.buffers = "last for x"}); }),
              HasSubstr("\"last for x\" is not a rule"));
  Fleet fleet(2, 4);
  EXPECT_THAT(message_of([&] { return Simulation(fleet.views(), "", {.buffers = "mean for w"}); }),
              HasSubstr("no float buffer is named \"w\""));
  EXPECT_EQ(refusal_between({.buffers = " FIRST  for *.q ;"}, {.buffers = "first for *.q"}), "");
}

TEST(OptionEffect, APresetFillsInOnlyWhatIsNotSetAndWhatTheAlgorithmTakes) {
  const Options spelled = {.algorithm = "pairwise",
                           .codec = "minmax4",
                           .interval = "auto",
                           .failure_timeout = 30,
                           .pace = "own"};
  EXPECT_EQ(refusal_between({.preset = "WAN"}, spelled), "");
  EXPECT_EQ(ValidatedOptions({.codec = "minmax3", .preset = "wan"}).codec, "minmax3");
  EXPECT_EQ(ValidatedOptions({.preset = "wan", .keep_defaults = {"pace"}}).pace, "lockstep");
  const ValidatedOptions choco({.algorithm = "choco", .preset = "wan"});
  EXPECT_EQ(choco.pace, "lockstep");
  EXPECT_EQ(choco.codec, "minmax4");
  EXPECT_THAT(message_of([] { return ValidatedOptions({.preset = "lan"}); }), HasSubstr("wan"));
}

TEST(OptionEffect, PeersMayDifferInTheirOwnOptionsAndInSpelling) {
  EXPECT_EQ(refusal_between({}, {.start_timeout = 1, .threads = 3, .min_peers = 2, .seed = 1}), "");
  EXPECT_EQ(refusal_between({}, {.algorithm = " Low_Precision",
                                 .codec = "MinMax8:block=2048",
                                 .interval = "+1",
                                 .init = "BROADCAST"}),
            "");
}

}  // namespace
}  // namespace rumor::test
