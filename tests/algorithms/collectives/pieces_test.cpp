#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::Pointwise;

constexpr std::size_t kManyValues = 50'001;

TEST(Pieces, AnAverageInFewerBitsIsCloseAndTheSameOnAllPeers) {
  struct Case {
    const char* codec;
    double error;
    double bytes_per_value;
  };
  for (const auto& [codec, error, bytes_per_value] :
       {Case{"fp32", 1e-6, 4}, {"bf16", 0.005, 2}, {"minmax8", 0.01, 1.04}}) {
    Fleet fleet(7, kManyValues);
    Simulation simulation(fleet.views(), "ring", {.init = "keep", .average_codec = codec});
    const std::vector<double> mean = fleet.mean();
    const std::uint64_t before = simulation.stats(1).bytes_sent;
    simulation.average();
    EXPECT_THAT(fleet.get(), Each(fleet.get()[0]));
    EXPECT_THAT(fleet.mean(), Pointwise(DoubleNear(error), mean)) << codec;
    // This peer sends one copy up the tree, and one down.
    EXPECT_NEAR(static_cast<double>(simulation.stats(1).bytes_sent - before) / kManyValues,
                2 * bytes_per_value, 0.02);
  }
}

// Whether a leaf of the ring's tree gets a piece while the last piece is held up at the first hop.
template <typename Piece>
bool reaches_the_leaf_early(Rig& rig, const std::function<bool(const Piece&)>& is_last,
                            const std::function<void()>& begin) {
  bool has_reached = false;
  rig.network.links().set_holder([&](std::size_t to, const Message& message) {
    const auto* piece = std::get_if<Piece>(&message);
    has_reached = has_reached || (piece != nullptr && to == 3);
    return piece != nullptr && is_last(*piece);
  });
  begin();
  rig.wait(0.5);
  rig.network.links().set_holder({});
  rig.wait(0.5);
  return has_reached;
}

TEST(Pieces, TheStartingWeightsMoveOnBeforeAllHaveArrived) {
  Rig rig(7, {}, "ring", SimNetwork::Pieces::kTiny);
  const auto start_anew = [&] {
    for (Rank rank = 0; rank < 7; ++rank) rig.network.kill(rank, true);
    for (Rank rank = 0; rank < 7; ++rank) rig.restart(rank);
    rig.fleet.peers[0].nudge(1);
  };
  EXPECT_TRUE(reaches_the_leaf_early<TensorPiece>(
      rig, [](const TensorPiece& it) { return it.number == 2; }, start_anew));
  EXPECT_THAT(rig.fleet.get(), Each(rig.fleet.get()[0]));
}

TEST(Pieces, AMeanComesDownWhileItsRestStillGoesUp) {
  Rig rig(7, {.init = "keep"}, "ring", SimNetwork::Pieces::kTiny);
  const std::vector<double> mean = rig.fleet.mean();
  EXPECT_TRUE(reaches_the_leaf_early<PartialMean>(
      rig, [](const PartialMean& it) { return it.piece == 2; },
      [&] { rig.call_all(CollectiveRequest{Purpose::kAverage}); }));
  EXPECT_THAT(rig.fleet.get(), Each(rig.fleet.get()[0]));
  EXPECT_THAT(rig.fleet.mean(), Pointwise(DoubleNear(1e-6), mean));
}

TEST(Pieces, GradientsOfManySegmentsGetTheirExactMean) {
  constexpr std::size_t kCount = 400'000;
  Fleet fleet(4, kCount);
  Fleet gradients(4, kCount);
  const std::vector<double> mean = gradients.mean();
  Simulation simulation(fleet.views(), "ring",
                        {.algorithm = "allreduce", .codec = "fp32:block=64"});
  simulation.reduce_gradients(gradients.views());
  EXPECT_THAT(gradients.get(), Each(gradients.get()[0]));
  EXPECT_THAT(gradients.mean(), Pointwise(DoubleNear(1e-6), mean));
}

TEST(Pieces, ANewLinksSnapshotIsSpreadOverRoundsAndThenMixes) {
  Rig rig(5, {.codec = "fp32", .failure_timeout = 1}, "ring", SimNetwork::Pieces::kTiny);
  std::set<double> times;
  rig.network.links().set_filter([&](std::size_t from, std::size_t to, Message& message) {
    if (std::holds_alternative<SnapshotPiece>(message) && from == 1 && to == 3)
      times.insert(rig.network.now());
    return true;
  });
  rig.train(5);
  rig.network.kill(2);
  rig.train(40);
  EXPECT_GE(times.size(), 3);
  rig.network.begin(3, ReplicaRequest{1});
  rig.network.settle();
  const Bytes replica = rig.network.engine(3).take_outcome().payload.at(0);
  EXPECT_TRUE(
      std::ranges::equal(replica.as(), rig.network.engine(1).executor().read_published().as()));
}

}  // namespace
}  // namespace rumor::test
