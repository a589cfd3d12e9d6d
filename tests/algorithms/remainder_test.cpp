#include <gmock/gmock.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

// Each step moves one weight by 1, and the others of its block by a thousandth of that. Returns how
// far those others have moved, where the right answer is 1.
double small_updates_kept(const Options& options, std::size_t peers) {
  constexpr std::size_t kCount = 512;
  constexpr int kSteps = 1000;
  Values update(kCount, 1.0F / kSteps);
  update[0] = 1;
  Fleet fleet(peers, kCount);
  for (Weights& weights : fleet.peers) weights.set(Values(kCount));
  Fleet gradients = fleet;
  Simulation simulation(fleet.views(), "ring", options);
  for (int step = 0; step < kSteps; ++step) {
    for (Weights& gradient : gradients.peers) gradient.set(update);
    simulation.reduce_gradients(gradients.views());
    for (std::size_t rank = 0; rank < peers; ++rank) {
      Values values = fleet.peers[rank].get();
      std::ranges::transform(values, gradients.peers[rank].get(), values.begin(), std::plus());
      fleet.peers[rank].set(values);
    }
    simulation.step();
  }
  return fleet.mean()[1];
}

TEST(Remainder, SmallUpdatesBesideALargeOneAddUpUnlessTheyAreDropped) {
  for (const char* algorithm : {"low_precision", "allreduce"}) {
    for (const std::size_t peers : {2, 9}) {
      SCOPED_TRACE(std::string(algorithm) + " " + std::to_string(peers));
      EXPECT_NEAR(small_updates_kept({.algorithm = algorithm}, peers), 1, 0.01);
      EXPECT_EQ(small_updates_kept({.algorithm = algorithm, .remainder = "drop"}, peers), 0);
    }
  }
}

TEST(Remainder, ACheckpointWithAMomentumOpensWithOrWithoutIt) {
  const auto options = [](const char* remainder) {
    return Options{
        .algorithm = "allreduce", .codec = "minmax8; signum for w1", .remainder = remainder};
  };
  Weights weights(random_values(64, 1));
  Weights gradients(random_values(64, 2));
  Peer dropping(weights.views(2), options("drop"));
  dropping.reduce_gradients(gradients.views(2));
  dropping.step();
  const std::vector<std::byte> saved = dropping.state_dict();

  Peer keeping(weights.views(2), options("keep"));
  keeping.load_state_dict(saved);
  Peer again(weights.views(2), options("drop"));
  again.load_state_dict(keeping.state_dict());
  EXPECT_TRUE(again.state_dict() == saved);
}

}  // namespace
}  // namespace rumor::test
