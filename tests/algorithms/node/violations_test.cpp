#include <gmock/gmock.h>

#include <cmath>

#include "algorithms/node/validation.h"
#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;

// A started pair, in which what peer 0 sends is changed on its way to peer 1.
class Violations : public ::testing::Test {
 protected:
  void SetUp() override { network.settle(); }

  void tamper(int times, const std::function<void(Message&)>& change) {
    network.links().set_filter([=](std::size_t from, std::size_t /*to*/, Message& message) mutable {
      const auto* publication = std::get_if<Publication>(&message);
      if (from == 0 && publication != nullptr && publication->kind == Publication::Kind::kDiff &&
          times-- > 0)
        change(message);
      return true;
    });
  }

  void step(int times) {
    for (int time = 0; time < times; ++time) {
      for (Rank rank = 0; rank < 2; ++rank) {
        if (!network.engine(rank).node().busy()) network.begin(rank, StepRequest{});
      }
      network.tick(0.05);
      network.settle();
    }
  }

  // The fault was noticed, changed no weight, and the link works again.
  void expect_recovery(std::size_t violations) {
    const Values start = fleet.peers[0].get();
    step(20);
    EXPECT_EQ(membership.violations(), violations);
    EXPECT_THAT(membership.links(), ElementsAre(0));
    EXPECT_THAT(fleet.get(), Each(start));
  }

  Fleet fleet{2, 100};
  SimNetwork network{fleet.views(), make_topology("ring", 2, ""), ValidatedOptions({.threads = 1}),
                     0};
  const Membership& membership = network.engine(1).node().membership();
};

TEST_F(Violations, AMalformedDiffChangesNoWeight) {
  tamper(1, [](Message& it) { std::get<Publication>(it).payload = {zeroed_floats(5)}; });
  expect_recovery(1);
}

TEST_F(Violations, ARoundOutOfTurnStartsTheLinkAnew) {
  tamper(1, [](Message& it) { std::get<Publication>(it).round = 0; });
  expect_recovery(1);
}

TEST_F(Violations, WeightsThatNobodyAskedForAreRefused) {
  tamper(1, [](Message& it) { it = Tensors{.run = 1, .payload = {zeroed_floats(100)}}; });
  expect_recovery(1);
}

TEST_F(Violations, AReplicaThatDiffersFromItsOwnerIsResynced) {
  tamper(1, [](Message& it) { std::get<Publication>(it).checksum ^= 1; });
  expect_recovery(1);
}

TEST_F(Violations, ANeighbourCannotQueueRoundsWithoutBound) {
  const Bytes zero_diff = zeroed_floats(1).slice(0, 1);
  for (std::uint64_t round = 1; round < 100; ++round) {
    network.links().send(1, Publication{.round = round, .degree = 1, .payload = {zero_diff}});
    network.settle();
    ASSERT_LE(network.queued(1), 6);
  }
  EXPECT_EQ(membership.violations(), 1);
}

TEST_F(Violations, APeerThatKeepsBreakingTheProtocolIsShutOutForAWhile) {
  tamper(3, [](Message& it) { std::get<Publication>(it).payload.clear(); });
  step(200);
  EXPECT_THAT(membership.links(), IsEmpty());
  EXPECT_GT(network.engine(1).stats().steps, 150);
  step(500);
  EXPECT_THAT(membership.links(), ElementsAre(0));
}

TEST_F(Violations, NoMessageWithNanPassesValidation) {
  const Bytes flat = zeroed_floats(network.layout().flat_size());
  const std::vector<Message> messages = {
      Publication{.kind = Publication::Kind::kSnapshot, .payload = {flat}},
      Tensors{.run = 1, .payload = {flat.slice(0, 400)}},
      PartialMean{.peers = 1, .payload = {flat}},
      Result{.purpose = Purpose::kAverage, .payload = {flat}}};
  for (const Message& message : messages)
    EXPECT_EQ(validate(network.context(), message), std::nullopt);
  flat.as<float>()[3] = NAN;
  for (const Message& message : messages) {
    EXPECT_THAT(validate(network.context(), message), Optional(HasSubstr("malformed")));
  }
}

}  // namespace
}  // namespace rumor::test
