#include "daemon/job.h"

#include <gmock/gmock.h>

#include <numeric>

#include "core/util/text.h"
#include "daemon/data/dataset.h"
#include "daemon/data/split.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using daemon::Job;
using daemon::Shard;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class JobFile : public ::testing::Test {
 protected:
  Job read(const std::string& tail, const std::vector<std::string>& overrides = {}) const {
    return daemon::read_job(folder.write("job.yaml", "model: mlp\ndata: {path: .}\n" + tail),
                            overrides);
  }
  TempFolder folder;
};

TEST_F(JobFile, OverridesReachAnyKey) {
  const Job job = read("steps: 5", {"gossip.codec=minmax4:block=0", "model.hidden=[8, 4]",
                                    "epochs=2", "data.split={dirichlet: 0.1}", "optimizer=adamw"});
  EXPECT_EQ(job.gossip.codec, "minmax4:block=0");
  EXPECT_THAT(job.model.hidden, ElementsAre(8, 4));
  EXPECT_EQ(job.data.dirichlet, 0.1);
  EXPECT_EQ(job.optimizer.weight_decay, 0.01);
  EXPECT_EQ(job.total_steps(60'000, 8), 235);
}

TEST_F(JobFile, EachMistakeHasItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"step: 5", R"(job.yaml:3: unknown key "step". Did you mean "steps"?)"},
      {"steps: 5.5", R"(job.yaml:3: steps is "5.5", but must be a whole number)"},
      {"steps: 5\nepochs: 1", "job.yaml:3: both steps and epochs"},
      {"seed: 1", "the job has no length"},
      {"gossip:\n  interval: 2\n  codec: minmax9", R"(job.yaml:5: codec "minmax9")"},
      {"gossip: {overlap: maybe}", "must be true or false"},
      {"gossip: {codec:fp32}", "Put a space after the colon"},
      {"codec: fp32", R"(job.yaml:3: "codec" belongs under "gossip")"},
      {"optimizer: {kind: adam, momentum: 0.9}", R"(job.yaml:3: unknown key "momentum")"},
      {"optimizer: {lr: .nan}", "must be a number"},
  };
  for (const auto& [tail, expected] : cases) {
    EXPECT_THAT(message_of([&, &text = tail] { read(text); }), HasSubstr(expected));
  }
  EXPECT_THAT(message_of([&] { read("steps: 1", {"gossip.codek=fp32"}); }),
              HasSubstr("--set gossip.codek=fp32: unknown key"));
  EXPECT_THAT(message_of([&] { read("steps: 1", {"data.path=nowhere"}); }),
              HasSubstr("does not exist"));
}

TEST(Schedule, WarmsUpThenFollowsACosine) {
  const daemon::OptimizerSpec spec = {.lr = 2, .cosine = true, .warmup_steps = 4};
  EXPECT_DOUBLE_EQ(spec.rate_at(0, 104), 0.5);
  EXPECT_DOUBLE_EQ(spec.rate_at(4, 104), 2);
  EXPECT_DOUBLE_EQ(spec.rate_at(54, 104), 1);
}

// The mean, over classes, of the sum of the peers' squared shares.
double concentration(std::optional<double> dirichlet, std::size_t peers) {
  constexpr std::size_t kClasses = 400;
  constexpr double kEach = 500;
  std::vector<std::int64_t> labels(kClasses * 500);
  for (std::size_t i = 0; i < labels.size(); ++i)
    labels[i] = static_cast<std::int64_t>(i % kClasses);
  std::vector<int> seen(labels.size());
  double sum = 0;
  for (const Shard& shard : daemon::split_samples(labels, peers, dirichlet, 3)) {
    std::vector<double> counts(kClasses);
    for (const std::size_t sample : shard) {
      ++seen[sample];
      ++counts[labels[sample]];
    }
    for (const double count : counts) sum += count * count / (kEach * kEach);
  }
  EXPECT_EQ(std::ranges::count(seen, 1), labels.size());
  return sum / kClasses;
}

TEST(Split, SharesHaveTheMomentsOfTheirDistribution) {
  EXPECT_NEAR(concentration(std::nullopt, 8), 1.0 / 8, 0.005);
  for (const double alpha : {0.01, 0.1, 1.0, 5.0}) {
    const double expected = (alpha + 1) / (8 * alpha + 1);
    EXPECT_NEAR(concentration(alpha, 8), expected, 0.06 * expected) << alpha;
  }
}

TEST(Split, NoPeerGoesWithoutSamples) {
  const std::vector<std::int64_t> labels(20);
  for (const Shard& shard : daemon::split_samples(labels, 16, 0.001, 0))
    EXPECT_FALSE(shard.empty());
  EXPECT_THROW(daemon::split_samples(labels, 21, std::nullopt, 0), InvalidArgument);
}

TEST(Split, ASamplerSeesEverySampleOnceAPass) {
  daemon::BatchSampler sampler({3, 5, 8, 13}, Random(1));
  EXPECT_THAT(sampler.next(8), ::testing::UnorderedElementsAre(3, 3, 5, 5, 8, 8, 13, 13));
}

}  // namespace
}  // namespace rumor::test
