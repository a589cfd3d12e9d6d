#include <gmock/gmock.h>

#include <cmath>

#include "runtime/sim_network.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

// Peer 1 of a started pair, which gets messages that peer 0 never sent.
class Violations : public ::testing::Test {
 protected:
  void SetUp() override { network.settle(); }

  std::string deed_of(Message message) {
    try {
      engine.receive(0, std::move(message));
    } catch (const Violation& violation) {
      return violation.deed;
    }
    return "nothing was thrown";
  }

  // Has the peer mix this as its neighbour's first round.
  std::string mix(const Publication& publication) {
    network.begin(1, StepCall{});
    network.settle();
    engine.receive(0, publication);
    network.begin(1, StepCall{});
    return message_of<PeerFailure>([&] { network.settle(); });
  }

  Fleet fleet{2, 100};
  SimNetwork network{fleet.views(), make_topology("ring", 2, ""), Rules({}), 0};
  Engine& engine = network.engine(1);
};

TEST_F(Violations, MessagesOutOfTurnAreRefused) {
  EXPECT_THAT(deed_of(Publication{.round = 2, .degree = 1}), HasSubstr("round 2 out of turn"));
  EXPECT_THAT(deed_of(Publication{.round = 1, .degree = 0}), HasSubstr("0 neighbours"));
  EXPECT_THAT(deed_of(Digests{}), HasSubstr("out of turn"));
  EXPECT_THAT(deed_of(Tensors{}), HasSubstr("out of turn"));
  EXPECT_THAT(deed_of(Decision{}), HasSubstr("out of turn"));
  EXPECT_THAT(deed_of(FinalMean{}), HasSubstr("out of turn"));
  EXPECT_THAT(deed_of(PartialMean{}), HasSubstr("outside the spanning tree"));
  EXPECT_THAT(deed_of(Ready{.callers = 1}), HasSubstr("outside the spanning tree"));
}

TEST_F(Violations, ANeighbourCannotQueueRoundsWithoutBound) {
  engine.receive(0, Publication{.round = 1, .degree = 1});
  EXPECT_THAT(deed_of(Publication{.round = 2, .degree = 1}), HasSubstr("out of turn"));
}

TEST_F(Violations, AMalformedDiffChangesNoWeight) {
  const Values before = fleet.peers[1].get();
  const Bytes cut_short = zeroed_floats(5);
  cut_short.as()[0] = std::byte{1};
  EXPECT_THAT(mix({.round = 1, .degree = 1, .payload = {cut_short}}),
              HasSubstr("peer \"peer0\" sent a malformed round 1"));
  EXPECT_EQ(fleet.peers[1].get(), before);
}

TEST_F(Violations, ASnapshotWithNanIsRefused) {
  const Bytes flat = zeroed_floats(network.layout().flat_size());
  flat.as<float>()[3] = NAN;
  EXPECT_THAT(mix({.round = 1, .degree = 1, .snapshot = true, .payload = {flat}}),
              HasSubstr("malformed round 1"));
}

TEST_F(Violations, AReplicaThatDiffersFromItsOwnerIsNoticed) {
  EXPECT_THAT(
      mix({.round = 1, .degree = 1, .audit = 123, .payload = {zeroed_floats(1).slice(0, 1)}}),
      HasSubstr("other weights than our replica"));
}

}  // namespace
}  // namespace rumor::test
