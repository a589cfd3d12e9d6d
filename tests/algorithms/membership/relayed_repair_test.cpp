#include <gmock/gmock.h>

#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

TEST(OverlayRepair, HiddenPeersCloseTheRingThroughTheRelay) {
  Topology topology = make_topology("ring", 5, "");
  topology.addresses.resize(5);
  topology.relay = {"hub", 7400};
  Fleet fleet(5, 40);
  SimNetwork network(fleet.views(), topology, ValidatedOptions({.threads = 1}), 0);
  network.settle();
  network.kill(2);
  for (; network.now() < 5; network.tick(0.05)) {
    for (const Rank rank : {0, 1, 3, 4}) {
      if (!network.engine(rank).node().busy()) network.begin(rank, StepRequest{});
    }
    network.settle();
  }
  EXPECT_THAT(network.engine(1).node().protocol().neighbours(),
              ::testing::UnorderedElementsAre(0, 3));
  EXPECT_THAT(network.engine(3).node().protocol().neighbours(),
              ::testing::UnorderedElementsAre(1, 4));
}

}  // namespace
}  // namespace rumor::test
