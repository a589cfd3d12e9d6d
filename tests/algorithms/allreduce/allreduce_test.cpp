#include <gmock/gmock.h>

#include <cmath>

#include "algorithms/node/validation.h"
#include "tests/support/codecs.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::FloatNear;
using ::testing::Pointwise;

// Peers with one matrix each, which take steps of SGD on gradients of noise.
class Reducing {
 public:
  static constexpr std::size_t kCount = 2400;

  Reducing(std::size_t size, const std::string& codec, std::uint64_t seed = 0)
      : weights(size, kCount),
        gradients(size, kCount),
        network(shaped(weights.views()), make_topology("ring", size, ""),
                ValidatedOptions(
                    {.algorithm = "allreduce", .codec = codec, .failure_timeout = 1, .threads = 1}),
                seed) {
    network.settle();
  }

  void offer(Rank rank, const Values& gradient) {
    gradients.peers[rank].set(gradient);
    network.begin(rank, ReduceRequest{shaped(gradients.views())[rank]});
  }

  void wait() {
    for (network.settle(); !is_idle(); network.settle()) {
      network.tick(0.05);
      if (network.now() > 100) throw std::runtime_error("deadlock");
    }
  }

  void descend() {
    for (Rank rank = 0; rank < weights.peers.size(); ++rank) {
      if (!network.is_running(rank)) continue;
      Values values = weights.peers[rank].get();
      std::ranges::transform(values, gradients.peers[rank].get(), values.begin(), std::minus());
      weights.peers[rank].set(values);
      network.begin(rank, StepRequest{});
    }
    wait();
  }

  /// Returns the true mean.
  Values step() {
    Values mean(kCount);
    for (Rank rank = 0; rank < weights.peers.size(); ++rank) {
      if (!network.is_running(rank)) continue;
      const Values gradient = bell_values(kCount, draws++);
      for (std::size_t i = 0; i < kCount; ++i) {
        mean[i] += gradient[i] / static_cast<float>(weights.peers.size());
      }
      offer(rank, gradient);
    }
    wait();
    descend();
    return mean;
  }

  std::span<const float> errors(Rank rank) { return network.engine(rank).executor().rule_states(); }

  Fleet weights;
  Fleet gradients;
  SimNetwork network;
  std::uint64_t draws = 0;

 private:
  static std::vector<std::vector<TensorView>> shaped(std::vector<std::vector<TensorView>> views) {
    for (auto& peer : views) peer[0].shape = {40, 60};
    return views;
  }

  bool is_idle() {
    for (Rank rank = 0; rank < weights.peers.size(); ++rank) {
      if (network.is_running(rank) && network.engine(rank).node().busy()) return false;
    }
    return true;
  }
};

class EveryReduction : public ::testing::TestWithParam<std::string> {};

std::vector<std::string> reducing_codecs() {
  std::vector<std::string> specs = every_codec();
  specs.emplace_back("terngrad:shared=true");
  return specs;
}

INSTANTIATE_TEST_SUITE_P(All, EveryReduction, ::testing::ValuesIn(reducing_codecs()),
                         [](const auto& it) { return name_for_test(it.param); });

TEST_P(EveryReduction, GivesAllOneMeanLosesNothingAndResumesExactly) {
  Reducing run(6, GetParam());
  const Values start = run.weights.peers[0].get();
  std::vector<double> owed(Reducing::kCount);
  for (int step = 0; step < 3; ++step)
    std::ranges::transform(owed, run.step(), owed.begin(), std::plus());
  EXPECT_THAT(run.weights.get(), Each(run.weights.peers[0].get()));
  EXPECT_NE(run.weights.peers[0].get(), start);
  EXPECT_EQ(run.network.engine(0).stats().alignments, 0);

  // What was sent, plus the remainder, is the input.
  if (Codec(GetParam(), CodecUse::kGradients).traits().memory == CodecTraits::Memory::kResidual) {
    const Values end = run.weights.peers[0].get();
    for (std::size_t i = 0; i < owed.size(); ++i) owed[i] -= start[i] - end[i];
    for (Rank rank = 0; rank < 6; ++rank) {
      for (std::size_t i = 0; const float error : run.errors(rank)) owed[i++] -= error / 6;
    }
    EXPECT_THAT(owed, Each(::testing::DoubleNear(0, 1e-5)));
  }

  Reducing resumed(6, GetParam(), 1);
  resumed.draws = run.draws;
  for (Rank rank = 0; rank < 6; ++rank) resumed.network.restore(rank, run.network.save(rank));
  for (Reducing* it : {&run, &resumed, &run, &resumed}) it->step();
  EXPECT_TRUE(resumed.weights.get() == run.weights.get());
}

TEST(Allreduce, CastsAndByteGradAreNearTheMean) {
  for (const auto& [codec, error] :
       {std::pair("fp32", 3e-7F), {"fp16", 2e-3F}, {"minmax8", 0.03F}}) {
    Reducing run(5, codec);
    const Values mean = run.step();
    EXPECT_THAT(run.gradients.peers[3].get(), Pointwise(FloatNear(error), mean)) << codec;
  }
}

TEST(Allreduce, PayloadsThatCanBeSummedDoNotGrowWithThePeers) {
  const auto bytes = [](std::size_t size, const char* codec) {
    Reducing run(size, codec);
    const std::uint64_t before = run.network.engine(0).stats().bytes_sent;
    run.step();
    return run.network.engine(0).stats().bytes_sent - before;
  };
  for (const char* codec : {"fp32", "minmax8", "sketch", "randomk", "powersgd"}) {
    EXPECT_EQ(bytes(12, codec), bytes(3, codec)) << codec;
  }
  EXPECT_GT(bytes(12, "sign"), 3 * bytes(3, "sign"));
  EXPECT_LT(bytes(12, "qsgd"), bytes(12, "fp32") + 8);
}

// So many that their signs travel as a sum in float32 for a part of the way.
TEST(Allreduce, SignSgdIsAMajorityVote) {
  for (const std::size_t size : {4, 70}) {
    Reducing run(size, "signsgd");
    run.step();
    Values votes(Reducing::kCount);
    for (std::uint64_t draw = 0; draw < size; ++draw) {
      for (std::size_t i = 0; const float it : bell_values(votes.size(), draw))
        votes[i++] += it < 0 ? -1 : 1;
    }
    for (float& vote : votes) vote = std::clamp(vote, -1.0F, 1.0F);
    EXPECT_TRUE(run.gradients.peers[1].get() == votes) << size;
  }
}

TEST(Allreduce, AGradientWithNanIsLeftOut) {
  Reducing run(3, "fp32");
  run.offer(0, Values(Reducing::kCount, NAN));
  run.offer(1, Values(Reducing::kCount, 1));
  run.offer(2, Values(Reducing::kCount, 2));
  run.wait();
  EXPECT_THAT(run.gradients.get(), Each(Each(1.5F)));
  for (Rank rank = 0; rank < 3; ++rank) run.offer(rank, Values(Reducing::kCount, INFINITY));
  run.wait();
  EXPECT_THAT(run.gradients.get(), Each(Each(0)));
}

TEST(Allreduce, OnePeersDoubtHasAllCompareTheirWeights) {
  Reducing run(3, "fp32");
  run.step();
  run.weights.peers[1].nudge(1);
  run.network.engine(1).executor().capture_or_refuse();
  run.network.begin(1, RestoreRequest{run.network.engine(1).node().protocol().clock()});
  run.step();
  run.step();
  EXPECT_THAT(run.weights.get(), Each(run.weights.peers[0].get()));
}

TEST(Allreduce, SurvivorsAgreeWheneverAPeerDies) {
  for (std::size_t events = 0; events < 60; events += 2) {
    Reducing run(4, "powersgd", events);
    for (Rank rank = 0; rank < 4; ++rank) run.offer(rank, bell_values(Reducing::kCount, rank));
    for (std::size_t event = 0; event < events; ++event) run.network.advance();
    const Rank victim = events / 2 % 4;
    run.network.kill(victim);
    run.wait();
    run.descend();
    std::vector<Values> weights = run.weights.get();
    weights.erase(weights.begin() + static_cast<std::ptrdiff_t>(victim));
    ASSERT_TRUE(weights[0] == weights[1] && weights[1] == weights[2]) << events;
  }
}

TEST(Allreduce, TheSidesOfAPartitionAlignWhenItHeals) {
  Reducing run(4, "sign");
  const auto set_cut = [&](bool cut) {
    for (const Rank a : {0, 1}) {
      for (const Rank b : {2, 3}) run.network.links().set_cut(a, b, cut);
    }
  };
  run.step();
  set_cut(true);
  for (int step = 0; step < 3; ++step) run.step();
  ASSERT_FALSE(run.weights.peers[0].get() == run.weights.peers[3].get());
  set_cut(false);
  for (int moment = 0; moment < 40; ++moment) {
    run.network.tick(0.05);
    run.wait();
  }
  run.step();
  EXPECT_THAT(run.weights.get(), Each(run.weights.peers[0].get()));
  EXPECT_EQ(run.network.engine(2).stats().alignments, 1);
}

TEST(Allreduce, WeightsThatDifferUnannouncedAreAlignedWithin64Steps) {
  Reducing run(2, "fp32");
  run.step();
  run.weights.peers[1].nudge(1);
  for (int step = 0; step < 64; ++step) run.step();
  EXPECT_TRUE(run.weights.peers[0].get() == run.weights.peers[1].get());
}

TEST(Allreduce, APeerThatStopsEarlyTakesTheOthersWeightsInAnAverage) {
  Reducing run(2, "fp32");
  run.network.begin(0, CollectiveRequest{Purpose::kAverage});
  run.weights.peers[1].nudge(1);
  const Values later = run.weights.peers[1].get();
  for (const Request& call :
       {Request(StepRequest{}), Request(CollectiveRequest{Purpose::kAverage})}) {
    run.network.begin(1, call);
    run.network.settle();
  }
  EXPECT_THAT(run.weights.get(), Each(Pointwise(FloatNear(2e-7F), later)));
  EXPECT_EQ(run.network.engine(0).stats().progress, 1);
}

TEST(Allreduce, MalformedAggregatesAndGossipDoNotPassValidation) {
  Reducing run(2, "sign");
  std::optional<PartialMean> sent;
  run.network.links().set_filter([&](std::size_t, std::size_t, Message& message) {
    if (const auto* it = std::get_if<PartialMean>(&message)) sent = *it;
    return true;
  });
  run.step();
  const EngineContext& context = run.network.context();
  ASSERT_EQ(validate(context, sent.value()), std::nullopt);
  for (const Bytes whole = sent->payload[1];
       const std::size_t size : {1UL, 8UL, whole.size() - 1}) {
    sent->payload[1] = whole.slice(0, size);
    EXPECT_NE(validate(context, *sent), std::nullopt) << size;
  }
  const Bytes flat = zeroed_floats(Reducing::kCount);
  EXPECT_NE(validate(context, Publication{.kind = Publication::Kind::kSnapshot, .payload = {flat}}),
            std::nullopt);
  const Ready ready = {.purpose = Purpose::kReduce, .callers = 1};
  const ValidatedOptions gossip({});
  EXPECT_EQ(validate(context, ready), std::nullopt);
  EXPECT_NE(validate({context.topology, gossip, context.schedule, context.threads}, ready),
            std::nullopt);
}

}  // namespace
}  // namespace rumor::test
