#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <cfloat>
#include <cmath>

#include "core/util/random.h"
#include "core/util/text.h"
#include "tests/support/script.h"

namespace rumor::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Pointwise;

constexpr std::size_t kCount = 40;

// Plays under many orders of delivery, which must all give the same bits.
Played play_all(const std::vector<std::string>& scripts, const std::string& graph = "ring",
                const Options& options = {}, std::uint64_t seeds = 40) {
  SCOPED_TRACE(cat(join(scripts, " | "), " on ", graph));
  const Played first = play(scripts, graph, options, 0);
  for (std::uint64_t seed = 1; seed < seeds; ++seed) {
    EXPECT_TRUE(play(scripts, graph, options, seed) == first) << "seed " << seed;
  }
  return first;
}

TEST(Collectives, APeerThatWaitsKeepsGossiping) {
  const Played played = play_all({"ssM", "M"});
  EXPECT_THAT(played.means, Each(ElementsAre(1.5)));
  EXPECT_THAT(played.rounds, Each(2));
}

TEST(Collectives, AverageAfterUnequalStepsGivesAllTheSameBits) {
  for (const std::vector<std::string>& scripts :
       {std::vector<std::string>{"sA", "ssA"}, {"A", "sssssA", "ssA", "A", "sA"}}) {
    const Played played = play_all(scripts);
    EXPECT_THAT(played.weights, Each(played.weights[0]));
  }
}

TEST(Collectives, MeanIsOverItsCallersWhileOthersWaitInAverage) {
  EXPECT_THAT(play_all({"A", "MA"}).means[1], ElementsAre(2));
  EXPECT_THAT(play_all({"MA", "A"}).means[0], ElementsAre(1));
  const Played played = play_all({"A", "MsMA", "sA", "MA"});
  EXPECT_THAT(played.means[1], ElementsAre(3, 2));
  EXPECT_THAT(played.weights, Each(played.weights[0]));
}

TEST(Collectives, AverageDropsTheUnmixedRound) {
  Fleet fleet(3, kCount);
  Simulation simulation(fleet.views(), "ring", {.init = "keep"});
  for (int step = 0; step < 3; ++step) simulation.step();
  for (Weights& peer : fleet.peers) peer.nudge(1, 1);
  const std::vector<double> mean = fleet.mean();
  simulation.average();
  const Values averaged = fleet.peers[0].get();
  EXPECT_THAT(averaged, Pointwise(DoubleNear(2e-7), mean));
  EXPECT_EQ(values_of(simulation.replica(1, 2)[0]), averaged);
  simulation.step();
  simulation.step();
  EXPECT_THAT(fleet.get(), Each(averaged));
}

TEST(Collectives, MeanAndAveragedLeaveTrainingAsItWas) {
  EXPECT_EQ(play_all({"sMsPs", "sMsPs", "sMsPs"}).weights, play_all({"sss", "sss", "sss"}).weights);
}

TEST(Collectives, AnyScriptsOnAnyGraphFinishAlike) {
  const std::vector<std::string> graphs = {"ring", "torus", "random", "exponential", "complete"};
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    Random random(seed);
    std::vector<std::string> scripts(1 + random.below(9));
    for (std::size_t averages = 1 + random.below(3); averages > 0; --averages) {
      for (std::string& script : scripts) {
        for (std::size_t calls = random.below(6); calls > 0; --calls)
          script += "ssssMMPR"[random.below(8)];
        script += 'A';
      }
    }
    for (std::string& script : scripts) script += 'C';
    const Options options = {.codec = "minmax8:block=16",
                             .interval = 1 + static_cast<int>(random.below(3)),
                             .overlap = random.below(2) == 0,
                             .init = random.below(2) == 0 ? "keep" : "broadcast"};
    const Played played = play_all(scripts, graphs[seed % graphs.size()], options, 3);
    ASSERT_THAT(played.weights, Each(played.weights[0])) << "seed " << seed;
  }
}

TEST(Collectives, OthersGoOnSteppingAfterAPeerCloses) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    EXPECT_THAT(play({"sC", "sssssC", "sssssC", "C"}, "ring", {}, seed).rounds,
                ElementsAre(1, 5, 5, 0));
  }
}

TEST(Collectives, APeerThatClosesAtOnceCostsNoOtherItsOwnWeights) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    EXPECT_EQ(play(std::vector<std::string>(7, "C"), "ring", {.init = "keep"}, seed).weights,
              Fleet(7, kCount).get());
  }
}

TEST(Collectives, ACollectiveGoesOnWithoutAPeerThatHasClosed) {
  for (Rank gone = 0; gone < 4; ++gone) {
    std::vector<std::string> scripts(4, "ssMAC");
    scripts[gone] = "sC";
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      const Played played = play(scripts, "{edges: [[0, 1], [1, 2], [2, 3]]}", {}, seed);
      for (const Rank rank : {(gone + 1) % 4, (gone + 2) % 4, (gone + 3) % 4}) {
        EXPECT_THAT(played.means[rank], ElementsAre(static_cast<double>(9 - gone) / 3));
        EXPECT_EQ(played.weights[rank], played.weights[(gone + 1) % 4]);
      }
    }
  }
}

TEST(Collectives, AverageOfHugeEqualWeightsIsExact) {
  Fleet fleet(7, 2);
  fleet.peers[0].set({FLT_MAX, 0.1F});
  Simulation(fleet.views()).average();
  EXPECT_THAT(fleet.get(), Each(ElementsAre(FLT_MAX, 0.1F)));
}

TEST(Collectives, AverageTreatsEachKindOfTensorByItsRule) {
  struct Model {
    float weight;
    float frozen;
    std::array<double, 3> statistics;
    std::int64_t count;
  };
  std::vector<Model> models = {{1, 1, {0.1, NAN, -HUGE_VAL}, 5},
                               {2, 2, {0.2, 4, -HUGE_VAL}, 6},
                               {6, 3, {0.6, 8, -HUGE_VAL}, 7}};
  std::vector<std::vector<TensorView>> views;
  views.reserve(models.size());
  for (Model& it : models) {
    views.push_back({{"weight", &it.weight, {}},
                     {"frozen", &it.frozen, {}, {}, DType::kFloat32, Role::kFrozen},
                     {"statistics", &it.statistics, {3}, {}, DType::kFloat64, Role::kBuffer},
                     {"count", &it.count, {}, {}, DType::kInt64, Role::kBuffer}});
  }
  Simulation(views, "ring", {.init = "keep"}).average();
  EXPECT_EQ(models[2].weight, 3);
  EXPECT_EQ(models[2].frozen, 3);
  EXPECT_THAT(models[0].statistics, ElementsAre(DoubleNear(0.3, 1e-15), 6, -HUGE_VAL));
  EXPECT_EQ(models[2].count, 5);
}

}  // namespace
}  // namespace rumor::test
