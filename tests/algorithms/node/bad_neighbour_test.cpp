// What docs/guides/failures.md and security.md say of a neighbour that sends bad messages.

#include <gmock/gmock.h>

#include <cmath>

#include "algorithms/node/validation.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;

// A pair in which the test can spoil the next diff from peer 0 to peer 1.
class BadNeighbour : public ::testing::Test {
 protected:
  BadNeighbour() {
    rig.train(5);
    rig.network.links().set_filter([this](std::size_t from, std::size_t /*to*/, Message& message) {
      auto* publication = std::get_if<Publication>(&message);
      if (from != 0 || publication == nullptr) return true;
      if (publication->kind == Publication::Kind::kSnapshot) ++snapshots;
      if (publication->kind != Publication::Kind::kDiff || !spoil) return true;
      return std::exchange(spoil, nullptr)(*publication);
    });
  }

  bool is_linked() { return rig.node(1).membership().links().contains(0); }

  // Spoils one diff, as a filter does. Returns for how long the link is then down.
  double outage_after(std::function<bool(Publication&)> change) {
    spoil = std::move(change);
    double seconds = 0;
    for (int step = 0; step < 1000 && (step < 10 || !is_linked()); ++step) {
      rig.train(1);
      if (!is_linked()) seconds += 0.05;
    }
    rig.train(20);
    return seconds;
  }
  static bool malform(Publication& diff) {
    diff.payload.clear();
    return true;
  }
  static bool break_checksum(Publication& diff) {
    diff.checksum ^= 1;
    return true;
  }

  Rig rig{2, {.failure_timeout = 1}};
  std::function<bool(Publication&)> spoil;
  int snapshots = 0;
};

TEST_F(BadNeighbour, ADamagedFrameRestartsTheLinkFromASnapshotAndBringsNoBan) {
  for (int time = 1; time <= 5; ++time) {
    snapshots = 0;
    EXPECT_LT(outage_after([](Publication& /*diff*/) { return false; }), 0.3);
    EXPECT_GE(snapshots, 1);
  }
  EXPECT_EQ(rig.node(1).membership().violations(), 0);
}

TEST_F(BadNeighbour, AWrongChecksumIsRepairedByASnapshotOnTheSameLink) {
  const std::uint64_t view = rig.node(1).member_list().view();
  outage_after(break_checksum);
  EXPECT_EQ(snapshots, 1);
  // A link that closes changes the member list, even if it opens again at once.
  EXPECT_EQ(rig.node(1).member_list().view(), view);
  outage_after(malform);
  EXPECT_NE(rig.node(1).member_list().view(), view);
}

TEST_F(BadNeighbour, FromTheThirdViolationOnABanLastsOneTimeoutPerViolationAndAtMost30) {
  EXPECT_LT(outage_after(malform), 0.3);
  EXPECT_LT(outage_after(break_checksum), 0.3);
  for (int violations = 3; violations <= 32; ++violations)
    ASSERT_NEAR(outage_after(malform), std::min(violations, 30), 0.3);
}

TEST_F(BadNeighbour, ViolationsAreForgottenAfter60Timeouts) {
  outage_after(malform);
  outage_after(malform);
  rig.wait(57);
  EXPECT_NEAR(outage_after(malform), 3, 0.3);
  rig.wait(57);
  EXPECT_LT(outage_after(malform), 0.3);
}

TEST_F(BadNeighbour, NanInTheNumbersOfAMeanIsRefused) {
  for (const double number : {1.0, double{NAN}}) {
    for (const Message& message : {Message(Ready{.callers = 1, .values = {number, 1}}),
                                   Message(Result{.values = {number, 1}})}) {
      const std::optional<std::string> error = validate(rig.network.context(), message);
      if (std::isnan(number)) {
        EXPECT_THAT(error, Optional(HasSubstr("malformed")));
      } else {
        EXPECT_EQ(error, std::nullopt);
      }
    }
  }
}

TEST(BadAverage, NanInItsBuffersLeavesTheReceiversOwnValues) {
  Fleet weights(2, 8);
  Fleet buffers(2, 2);
  std::vector<std::vector<TensorView>> views = weights.views();
  for (const Rank rank : {0, 1}) {
    views[rank].push_back(buffers.peers[rank].views()[0]);
    views[rank][1].name = "buffer";
    views[rank][1].role = Role::kBuffer;
  }
  SimNetwork network(views, make_topology("ring", 2, ""), ValidatedOptions({.threads = 1}), 0);
  network.settle();
  buffers.peers[0].set({1, 2});
  buffers.peers[1].set({3, 4});
  network.links().set_filter([](std::size_t /*from*/, std::size_t /*to*/, Message& message) {
    if (auto* result = std::get_if<Result>(&message)) {
      Bytes& values = result->payload.at(1);
      values = to_bytes(text_of(values.as()));
      // These bits are NaN in every float type.
      std::ranges::fill(values.as().first(values.size() / 2), std::byte{0xff});
    }
    return true;
  });
  for (const Rank rank : {0, 1}) network.begin(rank, CollectiveRequest{Purpose::kAverage});
  network.settle();
  EXPECT_THAT(buffers.get()[1], ElementsAre(3, 3));
}

}  // namespace
}  // namespace rumor::test
