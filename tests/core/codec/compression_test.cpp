#include "core/codec/compression.h"

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "algorithms/validated_options.h"
#include "tests/support/codecs.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> codecs_by_tensor(const char* text) {
  std::vector<float> memory(400);
  const std::vector<TensorView> views = {{"fc1.weight", &memory[0], {200}},
                                         {"fc1.bias", &memory[200], {10}},
                                         {"fc2.weight", &memory[210], {100}},
                                         {"fc2.bias", &memory[310], {10}}};
  const Compression compression(text, CodecUse::kGradients);
  std::vector<std::string> specs;
  for (const std::size_t index : compression.assign(Layout(views))) {
    specs.push_back(compression.codecs()[index].spec());
  }
  return specs;
}

TEST(Compression, TheFirstExceptionThatFitsCounts) {
  EXPECT_THAT(codecs_by_tensor("sign; fp32 for size<100"),
              ElementsAre("sign", "fp32", "sign", "fp32"));
  EXPECT_THAT(codecs_by_tensor("sign; fp32 for last_layer; fp16 for *.bias; topk for size>100"),
              ElementsAre("topk", "fp16", "fp32", "fp32"));
}

TEST(Compression, HasOneSpelling) {
  EXPECT_EQ(Compression("TopK: ratio=1e-2 ;FP32 FOR Size < 10;; topk:ratio=.50 for A.*;",
                        CodecUse::kKeepError)
                .spec(),
            "topk; fp32 for size<10; topk:ratio=0.5 for A.*");
}

TEST(Compression, MistakesAreNamed) {
  const auto message = [](const char* text) { return message_of([&] { codecs_by_tensor(text); }); };
  EXPECT_THAT(message("sign; fp32"), HasSubstr("write one codec for all tensors"));
  EXPECT_THAT(message("fp32 for size<9"), HasSubstr("write one codec for all tensors"));
  EXPECT_THAT(message("sign; fp32 for size<=9"), HasSubstr("is not a size"));
  EXPECT_THAT(message("sign; fp32 for bias"), HasSubstr("no weight is named \"bias\""));
  EXPECT_THAT(message("topk:ratio=0"), HasSubstr("ratio must be a number from"));
  EXPECT_THAT(message("topk:scope=layer"), HasSubstr("scope must be block or tensor"));
}

TEST(Compression, APairingThatCannotConvergeIsRefusedWithOneThatCan) {
  const auto message = [](const Options& options) {
    return message_of([&] { const ValidatedOptions checked(options); });
  };
  EXPECT_THAT(message({.codec = "sign"}), HasSubstr("the algorithm choco or allreduce"));
  EXPECT_THAT(message({.codec = "fp32; qsgd:levels=7 for size>9"}),
              HasSubstr("choco or allreduce"));
  EXPECT_THAT(message({.algorithm = "choco", .codec = "sketch:estimator=fgc"}),
              HasSubstr("allreduce, or sketch with choco"));
  EXPECT_THAT(message({.algorithm = "choco", .codec = "terngrad:shared=true"}),
              HasSubstr("allreduce"));
  EXPECT_THAT(message({.gamma = 0.5}), HasSubstr("only the algorithm choco"));
  EXPECT_THAT(message({.algorithm = "allreduce", .interval = 2}), HasSubstr("interval is set"));
}

std::vector<Values> after_rounds(const Options& options, int rounds, std::size_t count = 300) {
  Fleet fleet(3, count);
  Simulation simulation(fleet.views(), "ring", options);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t rank = 0; rank < 3; ++rank) fleet.peers[rank].nudge(rank + 3UL * round);
    simulation.step();
  }
  return fleet.get();
}

TEST(Compression, FloatStepsAreThoseOfFp32) {
  for (const char* algorithm : {"choco", "allreduce"}) {
    const Options exact = {.algorithm = algorithm, .codec = "fp32"};
    const Options warm = {.algorithm = algorithm, .codec = "sign", .float_steps = 4};
    EXPECT_EQ(after_rounds(warm, 4), after_rounds(exact, 4)) << algorithm;
    EXPECT_NE(after_rounds(warm, 6), after_rounds(exact, 6)) << algorithm;
  }
  // The round after the last float step mixes one codec's blocks, and publishes another's.
  EXPECT_EQ(after_rounds({.codec = "fp32:block=64", .interval = 2, .float_steps = 3}, 8),
            after_rounds({.codec = "fp32:block=64", .interval = 2}, 8));
  EXPECT_EQ(after_rounds({.codec = "fp32", .float_steps = 3}, 8),
            after_rounds({.codec = "fp32"}, 8));
}

TEST(Compression, RandomCodecsFollowTheSeedAndNotTheThreads) {
  for (const char* algorithm : {"choco", "allreduce"}) {
    Options options = {.algorithm = algorithm, .codec = "terngrad:block=8", .threads = 1};
    // Several segments.
    const auto first = after_rounds(options, 3, 20'000);
    options.threads = 3;
    EXPECT_TRUE(after_rounds(options, 3, 20'000) == first);
    options.seed = 1;
    EXPECT_FALSE(after_rounds(options, 3, 20'000) == first);
  }
}

// The rule of docs/internals/algorithms.md, on the codec by itself.
TEST(Choco, KeepsWhatTheCodecLosesInTheWeights) {
  constexpr float kPull = 0.45F * (1.0F / 3);
  Fleet fleet(3, 100);
  std::vector<Values> x = fleet.get();
  std::vector<Values> p = x;
  Simulation simulation(fleet.views(), "ring",
                        {.algorithm = "choco", .codec = "sign", .init = "keep"});
  for (int round = 0; round < 5; ++round) {
    const std::vector<Values> r = p;
    for (std::size_t rank = 0; rank < 3; ++rank) {
      Values diff(100);
      for (std::size_t i = 0; i < diff.size(); ++i) {
        x[rank][i] += kPull * (r[(rank + 2) % 3][i] - r[rank][i]) +
                      kPull * (r[(rank + 1) % 3][i] - r[rank][i]);
        diff[i] = x[rank][i] - p[rank][i];
      }
      std::ranges::transform(p[rank], round_trip(Codec("sign"), diff), p[rank].begin(),
                             std::plus());
    }
    simulation.step();
    ASSERT_EQ(fleet.get(), x) << round;
  }
  EXPECT_EQ(values_of(simulation.replica(0, 1)[0]), p[1]);
}

TEST(Choco, WarnsOnlyWhenDisagreementKeepsGrowing) {
  const auto log_of = [](double gamma) {
    Fleet fleet(8, 512);
    Simulation simulation(
        fleet.views(), "ring",
        {.algorithm = "choco", .codec = "sketch", .init = "keep", .gamma = gamma});
    ::testing::internal::CaptureStderr();
    for (int round = 0; round < 200; ++round) simulation.step();
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(log_of(0), "");
  EXPECT_THAT(log_of(0.2),
              AllOf(HasSubstr("disagreement keeps growing"), HasSubstr("gamma (now 0.2)")));
}

}  // namespace
}  // namespace rumor::test
