#include <gmock/gmock.h>

#include <set>

#include "algorithms/sampling/share_plan.h"
#include "algorithms/sampling/shuffle.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;

// Peers that take one sample per step, and a count of how often each sample was taken in each
// epoch.
struct Epochs {
  Epochs(std::size_t peers, std::size_t its_size, const Options& options = {.failure_timeout = 1})
      : rig(peers, options), size(its_size), ticks_per_step(peers, 1), taken(peers) {}

  bool awaits_reports(Rank rank) {
    rig.network.engine(rank).use_samplers([&](Samplers& it) { it.open({size}); });
    return rig.node(rank).samplers().awaits_reports({size});
  }

  std::uint64_t epoch_of(Rank rank) {
    std::uint64_t epoch = 0;
    rig.network.engine(rank).use_samplers([&](Samplers& it) {
      it.open({size});
      epoch = it.epoch({size});
    });
    return epoch;
  }

  void run(std::uint64_t ticks) {
    for (const std::uint64_t end = tick + ticks; tick < end; ++tick, rig.wait(0.05)) {
      for (Rank rank = 0; rank < taken.size(); ++rank) {
        if (tick % ticks_per_step[rank] != 0 || !rig.is_ready(rank)) continue;
        if (awaits_reports(rank)) continue;
        const std::uint64_t epoch = epoch_of(rank);
        ++counts.try_emplace(epoch, size).first->second[rig.sample(rank, size)[0]];
        ++taken[rank][epoch];
        rig.network.begin(rank, StepRequest{0.05 * static_cast<double>(ticks_per_step[rank])});
      }
    }
  }

  std::ptrdiff_t samples_taken(int times, std::uint64_t epoch) {
    return std::ranges::count(counts.at(epoch), times);
  }

  Rig rig;
  std::size_t size;
  std::vector<std::uint64_t> ticks_per_step;
  std::uint64_t tick = 0;
  std::map<std::uint64_t, std::vector<int>> counts;
  std::vector<std::map<std::uint64_t, int>> taken;
};

TEST(Shuffle, IsAnOrderOfAllSamplesInWhichEachPlaceIsEquallyLikely) {
  for (const std::uint64_t size : {1, 2, 3, 16, 17, 1000}) {
    std::set<std::uint64_t> seen;
    for (std::uint64_t i = 0; i < size; ++i) seen.insert(shuffled(i, size, 7));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
  std::vector<int> firsts(10);
  for (std::uint64_t key = 0; key < 10'000; ++key) ++firsts[shuffled(0, 10, Random(key).next())];
  EXPECT_THAT(firsts, Each(AllOf(Ge(880), Le(1120))));
}

// A checkpoint holds only a position, so the order must never change.
TEST(Samplers, TheOrderIsFixedAndNewInEachEpoch) {
  Rig rig(1);
  EXPECT_THAT(rig.sample(0, 6, 12), ::testing::ElementsAre(1, 2, 4, 3, 5, 0, 5, 4, 0, 3, 2, 1));
}

TEST(Samplers, EachEpochHasEverySampleOnceInEqualShares) {
  Epochs run(3, 100);
  run.run(110);
  for (const std::uint64_t epoch : {0, 1, 2}) {
    EXPECT_EQ(run.samples_taken(1, epoch), 100);
    for (auto& own : run.taken) EXPECT_THAT(own[epoch], AllOf(Ge(33), Le(34)));
  }
}

TEST(Samplers, TheOthersTakeOverFromALostPeerAndMakeRoomWhenItIsBack) {
  Epochs run(4, 400);
  run.run(30);
  run.rig.network.kill(0);
  run.rig.wait(1);
  run.run(270);
  EXPECT_EQ(run.samples_taken(1, 0), 400);
  EXPECT_EQ(run.samples_taken(1, 1), 400);
  EXPECT_THAT(run.taken[1][1], AllOf(Ge(130), Le(137)));

  run.rig.restart(0);
  run.run(200);
  EXPECT_EQ(run.taken[0][0], 30);
  EXPECT_GT(run.taken[0][2], 50);
  EXPECT_THAT(run.counts.at(2), Each(Le(1)));
  EXPECT_GE(run.samples_taken(1, 2), 397);
  EXPECT_EQ(run.samples_taken(1, 3), 400);
}

TEST(Samplers, AnEpochThatIsOverDoesNotComeBackWhenAPeerIsLost) {
  Epochs run(2, 10);
  run.rig.sample(0, 10, 5);
  ASSERT_EQ(run.epoch_of(0), 1);
  run.rig.network.kill(1);
  run.rig.train(2);
  EXPECT_EQ(run.epoch_of(0), 1);
}

TEST(Samplers, ANewcomerGetsAnEqualShareThatOverlapsNone) {
  Epochs run(3, 600);
  run.run(40);
  run.rig.fleet.peers.emplace_back(Values(Rig::kValues));
  run.ticks_per_step.push_back(1);
  run.taken.emplace_back();
  run.rig.network.start(3, run.rig.fleet.peers[3].views(), {.name = "new", .contact = 1});
  run.run(300);
  EXPECT_THAT(run.counts.at(0), Each(Le(1)));
  EXPECT_GE(run.samples_taken(1, 0), 597);
  EXPECT_EQ(run.samples_taken(1, 1), 600);
  for (auto& own : run.taken) EXPECT_EQ(own[1], 150);
}

TEST(Samplers, AtTheirOwnPaceSharesFollowTheSpeedsAndPeersEndAnEpochTogether) {
  Epochs run(4, 1300, {.failure_timeout = 1, .preset = "wan"});
  run.ticks_per_step[2] = 4;
  while (run.epoch_of(0) < 2) run.run(1);
  run.run(30);
  for (const std::uint64_t epoch : {0, 1}) {
    EXPECT_EQ(run.samples_taken(1, epoch), 1300);
    EXPECT_NEAR(run.taken[2][epoch], 100, 12);
    EXPECT_NEAR(run.taken[1][epoch], 400, 12);
  }
}

TEST(Samplers, AtTheirOwnPaceTheOthersGoBackForWhatASilentPeerSkipped) {
  Epochs run(3, 900, {.failure_timeout = 4, .preset = "wan"});
  run.run(50);
  run.rig.network.kill(1, true);
  run.run(400);
  EXPECT_EQ(run.samples_taken(0, 0), 0);
  // The samples that it took after its last report are taken again.
  EXPECT_LE(run.samples_taken(2, 0), 6);
}

TEST(Samplers, ACheckpointGoesOnWithTheNextSample) {
  Rig rig(2);
  rig.sample(1, 50, 31);
  const std::vector<std::byte> checkpoint = rig.network.save(1);
  Rig resumed(2);
  resumed.network.restore(1, checkpoint);
  EXPECT_EQ(resumed.sample(1, 50, 40), rig.sample(1, 50, 40));
}

TEST(Samplers, TooFewSamplesAndTooManyDataSetsAreErrors) {
  Rig rig(3);
  EXPECT_THAT(message_of([&] { rig.sample(0, 2); }),
              HasSubstr("has 2 samples, but must have from 3"));
  for (std::size_t size = 10; size < 10 + kMaxDataSets; ++size) rig.sample(0, size);
  EXPECT_THAT(message_of([&] { rig.sample(0, 5); }), HasSubstr("samplers for 16 data sets"));
}

TEST(SharePlan, OneThatCouldStallOrExhaustAPeerIsInvalid) {
  const auto is_valid = [](std::vector<Shares> changes) {
    return is_valid_plan({0, 1, std::move(changes)});
  };
  EXPECT_TRUE(is_valid({{5, {{0, 60}, {1, 4}}}, {9, {{0, 1}}}}));
  EXPECT_FALSE(is_valid({{5, {}}}));
  EXPECT_FALSE(is_valid({{5, {{0, 0}, {1, 4}}}}));
  EXPECT_FALSE(is_valid({{5, {{0, UINT64_MAX}, {1, 4}}}}));
  EXPECT_FALSE(is_valid({{5, {{0, 1}}}, {5, {{0, 1}}}}));
}

}  // namespace
}  // namespace rumor::test
