#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <algorithm>
#include <cmath>

#include "core/util/text.h"
#include "tests/support/fleet.h"
#include "topology/topology.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// Bagua's low-precision decentralized step on a ring, as its paper and kernels state it: each peer
// keeps its own last weight and its two neighbours', and the code is clamped only at the top.
struct BaguaRing {
  explicit BaguaRing(const std::vector<Values>& start) : weight(start) {
    for (std::size_t i = 0; i < start.size(); ++i) {
      left.push_back(start[(i + start.size() - 1) % start.size()]);
      right.push_back(start[(i + 1) % start.size()]);
    }
  }

  void step(std::vector<Values>& x) {
    const std::size_t peers = x.size();
    std::vector<Values> sent = x;
    for (std::size_t i = 0; i < peers; ++i) {
      Values& diff = sent[i];
      for (std::size_t k = 0; k < diff.size(); ++k) {
        diff[k] = x[i][k] + left[i][k] / 3 + right[i][k] / 3 - 5 * weight[i][k] / 3;
      }
      const auto [least, most] = std::ranges::minmax(diff);
      const float scale = 255 / (most - least + 1e-7F);
      const float upper = std::rint(most * scale);
      for (float& value : diff) value = std::min(std::rint(value * scale), upper) / scale;
      largest_step = std::max(largest_step, 1 / scale);
    }
    for (std::size_t i = 0; i < peers; ++i) {
      for (std::size_t k = 0; k < x[i].size(); ++k) {
        left[i][k] += sent[(i + peers - 1) % peers][k];
        right[i][k] += sent[(i + 1) % peers][k];
        x[i][k] = weight[i][k] += sent[i][k];
      }
    }
  }

  std::vector<Values> weight, left, right;
  float largest_step = 0;
};

TEST(GossipRounds, TenRoundsOnARingMatchBagua) {
  Fleet fleet(8, 5000);
  std::vector<Values> expected = fleet.get();
  BaguaRing bagua(expected);
  Simulation simulation(fleet.views(), "ring", {.codec = "minmax8:block=0", .init = "keep"});
  for (std::uint64_t round = 0; round < 10; ++round) {
    for (std::size_t rank = 0; rank < 8; ++rank) {
      Weights theirs(expected[rank]);
      theirs.nudge(round * 8 + rank, 0.1F);
      expected[rank] = theirs.get();
      fleet.peers[rank].nudge(round * 8 + rank, 0.1F);
    }
    bagua.step(expected);
    simulation.step();
  }
  for (std::size_t rank = 0; rank < 8; ++rank) {
    EXPECT_THAT(fleet.peers[rank].get(),
                ::testing::Pointwise(::testing::FloatNear(2 * bagua.largest_step), expected[rank]));
  }
}

TEST(GossipRounds, PeersConvergeAtTheRateOfTheSpectralGap) {
  for (const char* graph : {"ring", "torus", "{kind: random, degree: 3}", "exponential"}) {
    for (const char* codec : {"fp32", "minmax8"}) {
      const double predicted = 1 - spectral_gap(make_topology(graph, 20, "").graph);
      Fleet fleet(20, 300);
      Simulation simulation(fleet.views(), graph, {.codec = codec, .init = "keep"});
      const auto fall_by = [&](double factor) {
        const int rounds = static_cast<int>(std::log(factor) / std::log(predicted));
        for (int round = 0; round < rounds; ++round) simulation.step();
        return rounds;
      };
      // The faster modes must die away first.
      fall_by(1e-3);
      const double before = fleet.disagreement();
      const int rounds = fall_by(0.05);
      const double rate = std::pow(fleet.disagreement() / before, 1.0 / rounds);
      EXPECT_NEAR(1 - rate, 1 - predicted, 0.05 * (1 - predicted)) << graph << " " << codec;
    }
  }
}

TEST(GossipRounds, MixingKeepsTheMeanWhereDegreesDiffer) {
  Fleet fleet(5, 100);
  const std::vector<double> mean = fleet.mean();
  Simulation simulation(fleet.views(), "{edges: [[0, 1], [0, 2], [0, 3], [3, 4]]}",
                        {.codec = "fp32:block=16", .interval = 3, .init = "keep"});
  for (int round = 0; round < 400; ++round) simulation.step();
  EXPECT_THAT(fleet.peers[4].get(), ::testing::Pointwise(::testing::DoubleNear(1e-5), mean));
}

TEST(GossipRounds, AgreedPeersNeverDriftAndSendAlmostNothing) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const char* codec : {"fp32", "minmax8", "minmax4"}) {
      Fleet fleet(5, 300, dtype);
      Simulation simulation(fleet.views(), "ring", {.codec = codec, .init = "keep"});
      simulation.step();
      // The masters of 16-bit weights now hold values that the weights cannot.
      simulation.average();
      const Values agreed = fleet.peers[0].get();
      const std::uint64_t sent = simulation.stats(0).bytes_sent;
      for (int round = 0; round < 300; ++round) simulation.step();
      EXPECT_THAT(fleet.get(), Each(agreed));
      EXPECT_EQ(simulation.stats(0).bytes_sent - sent, 300 * 2);
    }
  }
}

TEST(GossipRounds, BFloat16PeersComeToAgreeAndStay) {
  Fleet fleet(5, 300, DType::kBFloat16);
  const std::vector<double> mean = fleet.mean();
  Simulation simulation(fleet.views(), "ring", {.init = "keep"});
  for (int round = 0; round < 100; ++round) simulation.step();
  const auto settled = fleet.get();
  EXPECT_THAT(settled[0], ::testing::Pointwise(::testing::DoubleNear(0.01), mean));
  // A mean that lies on a rounding boundary can leave two peers one unit apart.
  EXPECT_LT(fleet.disagreement(), 0.01);
  for (int round = 0; round < 1000; ++round) simulation.step();
  EXPECT_EQ(fleet.get(), settled);
}

TEST(GossipRounds, AnIntervalSpreadsTheBytesEvenly) {
  Fleet fleet(3, std::size_t{8} * 2048);
  Simulation simulation(fleet.views(), "ring", {.interval = 4});
  for (std::uint64_t round = 0; round < 8; ++round) {
    const std::uint64_t before = simulation.stats(0).bytes_sent;
    fleet.peers[0].nudge(round);
    simulation.step();
    EXPECT_EQ(simulation.stats(0).bytes_sent - before, 2 * (1 + 2 * (8 + 2048)));
  }
}

TEST(GossipRounds, APeerAloneKeepsItsWeightsExactly) {
  Fleet fleet(1, 100);
  Simulation simulation(fleet.views());
  fleet.peers[0].nudge(1);
  const Values trained = fleet.peers[0].get();
  simulation.step();
  simulation.average();
  EXPECT_EQ(fleet.peers[0].get(), trained);
}

TEST(GossipRounds, ResyncKeepsLoadedWeightsExactly) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    for (const bool overlap : {true, false}) {
      Fleet fleet(4, 5000, dtype);
      Simulation simulation(fleet.views(), "ring",
                            {.interval = 2, .overlap = overlap, .init = "keep"});
      simulation.step();
      for (Weights& peer : fleet.peers) peer.set(random_values(5000, 99, 1e-3F));
      const Values loaded = fleet.peers[0].get();
      simulation.resync();
      for (int round = 0; round < 4; ++round) simulation.step();
      EXPECT_THAT(fleet.get(), Each(loaded));
    }
  }
}

TEST(GossipRounds, NanReachesNoNeighbourAndRollsItsPeerBack) {
  Fleet fleet(3, 5000);
  Simulation simulation(fleet.views());
  const Values start = fleet.peers[0].get();
  Values poisoned = start;
  poisoned[2500] = NAN;
  poisoned[4999] = INFINITY;
  fleet.peers[1].set(poisoned);
  simulation.step();
  simulation.step();
  EXPECT_THAT(fleet.get(), Each(start));
  fleet.peers[1].set(poisoned);
  simulation.average();
  EXPECT_THAT(fleet.get(), Each(start));
  EXPECT_EQ(simulation.stats(1).rollbacks, 2);
}

TEST(GossipRounds, NanThatKeepsComingEndsTheRun) {
  Fleet fleet(3, 10);
  Simulation simulation(fleet.views());
  const auto diverge = [&] {
    for (int round = 0; round < 10; ++round) {
      fleet.peers[2].set(Values(10, NAN));
      simulation.step();
    }
  };
  EXPECT_THAT(message_of<Error>(diverge), HasSubstr("\"w\" has held NaN or Inf 10 times"));
}

TEST(Start, BroadcastCopiesEveryKindOfTensorButOnlyThoseThatDiffer) {
  Fleet same(4, 1000);
  Fleet frozen(4, 10);
  std::vector<std::int64_t> counters = {7, 1, 2, 3};
  auto views = same.views();
  for (Rank rank = 0; rank < 4; ++rank) {
    same.peers[rank].set(same.peers[0].get());
    views[rank].push_back(
        {"f", frozen.views()[rank][0].data, {10}, {}, DType::kFloat32, Role::kFrozen});
    views[rank].push_back({"n", &counters[rank], {}, {}, DType::kInt64, Role::kBuffer});
  }
  const Values first = frozen.peers[0].get();
  const Simulation simulation(views);
  EXPECT_THAT(frozen.get(), Each(first));
  EXPECT_THAT(counters, Each(7));
  EXPECT_EQ(simulation.stats(0).bytes_sent, 2 * (40 + 8));
}

TEST(Start, MistakesAreNamed) {
  Fleet fleet(2, 10);
  const auto refusal = [&](const Options& options) {
    return message_of([&] { const Simulation simulation(fleet.views(), "ring", options); });
  };
  EXPECT_THAT(refusal({.algorithm = "low-precision"}),
              HasSubstr("Did you mean \"low_precision\"?"));
  EXPECT_THAT(refusal({.interval = 0}), HasSubstr("interval is 0, but must be from 1"));
  fleet.peers[1].set(Values(10, INFINITY));
  EXPECT_THAT(refusal({.init = "keep"}), HasSubstr("\"w\" holds NaN or Inf"));
  fleet.peers[1] = Weights(Values(11));
  EXPECT_THAT(refusal({}), HasSubstr("where peer 1 has weight \"w\" float32[11]"));
  const auto shared = fleet.peers[0].views();
  EXPECT_THAT(message_of([&] { const Simulation simulation({shared, shared}); }),
              HasSubstr("share the memory"));
}

}  // namespace
}  // namespace rumor::test
