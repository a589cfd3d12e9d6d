#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "tests/support/fleet.h"
#include "tests/support/local_group.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::size_t kRanks = 3;
// Each rank has six blocks, so at an interval of 1, 2 or 3 they take the turns of a plain peer's.
constexpr std::size_t kCount = kRanks * (6 * 2048 - 5);

struct GroupCase {
  const char* name;
  Options options;
  DType dtype = DType::kFloat32;
  const char* graph = "ring";
};

class GroupsAndPeers : public ::testing::TestWithParam<GroupCase> {
 protected:
  // Returns the weights before and after the average.
  static std::vector<Values> train(bool in_groups) {
    const auto& [name, options, dtype, graph] = GetParam();
    const LocalRun run(3, graph);
    Fleet fleet(3, kCount, dtype);
    std::vector<Values> results(6);
    const auto errors = run.run([&, &options = options](Rank rank) {
      Weights& weights = fleet.peers[rank];
      std::optional<LocalGroup> group;
      std::optional<Peer> plain;
      Peer& peer = in_groups
                       ? *group.emplace(weights.views(kRanks), run.options(rank, options)).peer
                       : plain.emplace(weights.views(kRanks), run.options(rank, options));
      for (std::uint64_t step = 1; step <= 9; ++step) {
        weights.nudge(3 * step + rank);
        peer.step();
      }
      results[rank] = weights.get();
      peer.average();
      results[3 + rank] = weights.get();
    });
    EXPECT_THAT(errors, Each(IsEmpty()));
    return results;
  }
};

TEST_P(GroupsAndPeers, GiveTheSameBits) { EXPECT_TRUE(train(true) == train(false)); }

INSTANTIATE_TEST_SUITE_P(
    Settings, GroupsAndPeers,
    ::testing::Values(GroupCase{"defaults", {}},
                      GroupCase{"halves", {.interval = 2, .float_steps = 2}, DType::kBFloat16},
                      GroupCase{"kept_weights", {.overlap = false, .init = "keep"}},
                      GroupCase{"skew_correction", {.skew_correction = true}},
                      GroupCase{"pairwise", {.algorithm = "pairwise", .interval = 3}},
                      GroupCase{"whole_weights", {}, DType::kFloat32, "one_peer_exponential"}),
    [](const auto& info) { return info.param.name; });

TEST(Group, NanOnOneRankRollsBackAllRanks) {
  Weights weights(random_values(kCount, 0));
  LocalGroup group(weights.views(kRanks), {.algorithm = "pairwise"});
  const Values before = weights.get();
  Values poisoned = before;
  poisoned.back() = NAN;
  weights.set(poisoned);
  group.peer->step();
  weights.nudge(1);
  group.peer->step();
  EXPECT_EQ(group.peer->stats().rollbacks, 1);
  EXPECT_EQ(weights.get(), before);
}

// The other ranks of a program exit while the first still waits for its neighbours in close().
TEST(Group, AWaitOutsideAStepNeedsNoOtherRank) {
  const LocalRun run(2);
  Fleet fleet(2, kCount);
  const auto errors = run.run([&](Rank rank) {
    LocalGroup group(fleet.peers[rank].views(kRanks), run.options(rank));
    group.peer->mean(0);
    if (rank == 0) group.ranks.clear();
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_EQ(group.peer->mean(rank), 0.5);
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST(Group, ARankThatEndsFailsThePeerByName) {
  Weights weights(random_values(kCount, 0));
  LocalGroup group(weights.views(kRanks), {});
  group.ranks[1].reset();
  EXPECT_THAT(message_of<Error>([&] { group.peer->step(); }),
              HasSubstr("rank 1 of this peer's group has ended"));
}

}  // namespace
}  // namespace rumor::test
