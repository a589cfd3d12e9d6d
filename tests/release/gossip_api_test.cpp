// A program that uses every name in rumor/torch.h of release 0.1.0, and loads its checkpoint.

#include <gtest/gtest.h>
#include <rumor/torch.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include "tests/release/fixture.h"
#include "tests/release/loopback.h"

namespace release {
namespace {

// One weight, whose gradient is always 1.
struct OneWeight {
  explicit OneWeight(float value) { model->weight.data().fill_(value); }

  void step(rumor::Gossip& gossip) {
    optimizer.zero_grad();
    model->weight.sum().backward();
    gossip.reduce_gradients();
    optimizer.step();
    gossip.step();
  }

  float value() const { return model->weight.item<float>(); }

  torch::nn::Linear model{torch::nn::LinearOptions(1, 1).bias(false)};
  torch::optim::SGD optimizer{model->parameters(), torch::optim::SGDOptions(1).momentum(0.5)};
};

TEST(ReleaseApi, EveryMethodOfGossipWorks) {
  using Names = std::vector<std::string>;
  Loopback loopback(2);
  loopback.run([&](int rank) {
    OneWeight own(static_cast<float>(8 * rank));
    rumor::Gossip gossip(*own.model, own.optimizer,
                         loopback.options(rank, {.codec = "fp32", .init = "keep"}));
    EXPECT_EQ(gossip.rank(), rank);
    EXPECT_EQ(gossip.size(), 2);
    EXPECT_EQ(gossip.name(), Loopback::name(rank));
    EXPECT_EQ(gossip.names(), (Names{"a", "b"}));
    EXPECT_EQ(gossip.members(), gossip.names());
    EXPECT_EQ(gossip.neighbours(), Names{Loopback::name(1 - rank)});
    EXPECT_EQ(gossip.mean(rank), 0.5);
    EXPECT_EQ(gossip.mean({1, 2.0 * rank}), (std::vector<double>{1, 1}));
    EXPECT_EQ(gossip.gather({1.0 * rank}).at("b"), std::vector<double>{1});
    const rumor::Gossip::NamedTensors mean = gossip.averaged_state_dict();
    EXPECT_EQ(mean.at(0).first, "weight");
    EXPECT_EQ(mean.at(0).second.item<float>(), 4);

    gossip.report_loss(0.5);
    gossip.check();
    own.step(gossip);
    EXPECT_EQ(own.value(), 3);
    EXPECT_EQ(gossip.stats().steps, 1);
    const std::vector<std::byte> state = gossip.state_dict();
    own.model->weight.data().fill_(2 * rank);
    gossip.resync();
    gossip.average();
    EXPECT_EQ(own.value(), 1);
    gossip.load_state_dict(state);
    EXPECT_EQ(own.value(), 3);

    loopback.wait_for_all();
    if (rank == 0) gossip.stop();
    EXPECT_THROW(while (true) gossip.step(), rumor::Stopped);
    gossip.close();
  });
}

TEST(ReleaseApi, GossipTakesAScriptModuleOrNoOptimizer) {
  OneWeight own(1);
  torch::jit::Module script("script");
  script.register_parameter("weight", own.model->weight, false);
  EXPECT_EQ(rumor::Gossip(script, own.optimizer).stats().parameters, 1);
  rumor::Gossip gossip(*own.model);
  gossip.abort("the test is over.");
  EXPECT_THROW(gossip.step(), rumor::InvalidArgument);
}

// The fixture is from after one step from 8, so it holds the weight 7 and the momentum 1.
TEST(ReleaseCheckpoint, OfGossipRestoresTheWeightAndTheOptimizer) {
  OneWeight own(0);
  rumor::Gossip gossip(*own.model, own.optimizer);
  gossip.load_state_dict(read_fixture("gossip.state"));
  own.step(gossip);
  EXPECT_EQ(own.value(), 7 - 1.5);
  EXPECT_EQ(gossip.stats().progress, 2);
}

}  // namespace
}  // namespace release
