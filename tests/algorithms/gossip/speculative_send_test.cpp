#include <gmock/gmock.h>

#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;

// A ring of three. Each peer has three tensors in different codecs, so that a diff has three parts.
class SpeculatingRing {
 public:
  static constexpr const char* kThreeCodecs = "minmax8; fp32 for w1; minmax4 for w2";

  SpeculatingRing(Options options, double seconds_per_message, DType dtype = DType::kFloat32)
      : fleet(3, 96, dtype),
        network(views(), make_topology("ring", 3, ""), with_one_thread(std::move(options)), 0) {
    network.settle();
    network.links().set_filter(
        [this, seconds_per_message](std::size_t from, std::size_t to, Message& message) {
          if (auto* it = std::get_if<Publication>(&message)) {
            it->seconds = seconds_per_message;
            if (from == 0 && to == 1) sent.push_back(*it);
          }
          return true;
        });
  }

  void step(const std::vector<Rank>& ranks) {
    for (const Rank rank : ranks) {
      fleet.peers[rank].nudge(network.engine(rank).stats().steps * 3 + rank);
      network.begin(rank, StepRequest{});
      network.settle();
    }
  }

  Fleet fleet;
  SimNetwork network;
  std::vector<Publication> sent;  // By peer 0 to peer 1.

 private:
  static ValidatedOptions with_one_thread(Options options) {
    options.threads = 1;
    return ValidatedOptions(options);
  }

  std::vector<std::vector<TensorView>> views() {
    return {fleet.peers[0].views(3), fleet.peers[1].views(3), fleet.peers[2].views(3)};
  }
};

TEST(SpeculativeSend, WithAnIntervalAWaitingPeerSendsItsWholeNextDiffAhead) {
  for (const Options& options :
       {Options{.codec = "minmax4:block=8", .interval = 3},
        Options{.algorithm = "choco", .codec = "terngrad:block=8", .interval = 2}}) {
    SpeculatingRing waiting(options, 1, DType::kBFloat16);
    waiting.step({0, 1, 2, 0, 1, 2, 0, 0});
    ASSERT_TRUE(waiting.network.engine(0).node().busy());
    EXPECT_EQ(waiting.sent.back().portion, Portion::kHead);
    EXPECT_EQ(waiting.sent.back().round, 4);
    waiting.step({1, 2});
    EXPECT_EQ(waiting.sent.back().portion, Portion::kRest);
    EXPECT_EQ(waiting.sent.back().parts(), 0);
    waiting.step({1, 2, 0, 1, 2});

    SpeculatingRing in_turn(options, 1, DType::kBFloat16);
    for (int round = 0; round < 5; ++round) in_turn.step({0, 1, 2});
    EXPECT_EQ(waiting.fleet.get(), in_turn.fleet.get());
    EXPECT_EQ(waiting.network.engine(0).stats().bytes_sent,
              in_turn.network.engine(0).stats().bytes_sent);
  }
}

// Peer 0 begins round 4 when it has only the heads of its neighbours' round 3.
std::vector<Portion> wait_with_only_heads(SpeculatingRing& ring) {
  SimLinks& links = ring.network.links();
  ring.step({0, 1, 2, 0, 1, 2, 0});
  links.set_holder([](std::size_t to, const Message& message) {
    const auto* it = std::get_if<Publication>(&message);
    return to == 0 && it != nullptr && it->portion == Portion::kRest;
  });
  ring.step({1, 2});
  ring.sent.clear();
  ring.step({0});
  std::vector<Portion> while_waiting;
  std::ranges::transform(ring.sent, std::back_inserter(while_waiting), &Publication::portion);
  links.set_holder(nullptr);
  ring.network.tick(0.01);
  ring.network.settle();
  return while_waiting;
}

TEST(SpeculativeSend, AtInterval1APeerComputesItsHeadFromItsNeighboursHeadsIfTheLinkIsSlow) {
  SpeculatingRing slow({.codec = SpeculatingRing::kThreeCodecs}, 1);
  EXPECT_THAT(wait_with_only_heads(slow), ElementsAre(Portion::kHead));
  ASSERT_EQ(slow.sent.size(), 2);
  EXPECT_EQ(slow.sent[1].parts(), 2);

  SpeculatingRing fast({.codec = SpeculatingRing::kThreeCodecs}, 0.001);
  EXPECT_THAT(wait_with_only_heads(fast), ElementsAre());
  for (SpeculatingRing* ring : {&slow, &fast}) ring->step({1, 2, 0, 1, 2});
  EXPECT_EQ(slow.fleet.get(), fast.fleet.get());
  EXPECT_EQ(slow.network.engine(1).node().membership().violations(), 0);
}

TEST(SpeculativeSend, AWrongHeadIsReplacedByTheWholeDiff) {
  SpeculatingRing ring({.codec = "minmax8:block=8", .interval = 2}, 1);
  ring.step({0, 1, 2, 0, 1, 2, 0, 0});
  ASSERT_EQ(ring.sent.back().portion, Portion::kHead);
  ring.fleet.peers[0].nudge(99);
  ring.step({1, 2});
  EXPECT_EQ(ring.sent.back().portion, Portion::kAll);
  ring.step({1, 2});
  ring.network.begin(1, ReplicaRequest{0});
  ring.network.settle();
  EXPECT_EQ(text_of(ring.network.engine(1).take_outcome().payload.at(0).as()),
            text_of(ring.network.engine(0).executor().read_published().as()));
}

TEST(SpeculativeSend, TheRestOfADiffWithoutItsHeadIsAViolation) {
  SpeculatingRing ring({}, 1);
  ring.network.links().set_filter([](std::size_t from, std::size_t to, Message& message) {
    if (auto* it = std::get_if<Publication>(&message);
        it != nullptr && from == 0 && to == 1 && it->kind == Publication::Kind::kDiff) {
      it->portion = Portion::kRest;
    }
    return true;
  });
  ring.step({0});
  EXPECT_EQ(ring.network.engine(1).node().membership().violations(), 1);
}

}  // namespace
}  // namespace rumor::test
