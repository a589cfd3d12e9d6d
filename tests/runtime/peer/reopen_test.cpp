// Peers that go on with other tensors, over real gRPC on loopback.

#include <gmock/gmock.h>
#include <rumor/peer.h>

#include <fstream>

#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

TEST(Reopen, GoesOnWithoutAPeerThatHasFailedAndKeepsOneRunLog) {
  const LocalRun run(3);
  const TempFolder logs;
  const auto errors = run.run([&](Rank rank) {
    Weights weights(Values(32, 1));
    std::vector<TensorView> views = weights.views(2);
    views[1].role = Role::kFrozen;
    Peer peer(views, run.options(rank, {.log_dir = logs.path()}));
    peer.step();
    peer.mean(0);
    if (rank == 0) return peer.abort("the test ends it.");
    peer.reopen(weights.views(2));
    weights.set(Values(32, static_cast<float>(rank)));
    for (int step = 0; step < 3; ++step) {
      peer.report_loss(0.25);
      peer.step();
    }
    EXPECT_THAT(weights.get(), testing::Each(testing::FloatNear(1.5F, 1e-5F)));
    EXPECT_EQ(peer.stats().progress, 4);
    EXPECT_EQ(peer.stats().steps, 4);
    peer.average();
  });
  EXPECT_THAT(errors, testing::Each(""));

  const auto lines_of = [&](Rank rank) {
    std::ifstream file(logs.path() / (run.topology().names[rank] + ".jsonl"));
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
  };
  using testing::HasSubstr;
  EXPECT_THAT(lines_of(0).back(), HasSubstr("the test ends it."));
  EXPECT_THAT(
      lines_of(1),
      testing::ElementsAre(HasSubstr(R"("event":"start")"), HasSubstr(R"("step":1,"loss":null)"),
                           HasSubstr(R"("step":2,"loss":0.25)"), HasSubstr(R"("step":3)"),
                           HasSubstr(R"("step":4)"), HasSubstr(R"("event":"end")")));
}

}  // namespace
}  // namespace rumor::test
