// libtorch training loops on threads, over real gRPC.

#include <ATen/Context.h>
#include <gmock/gmock.h>
#include <rumor/torch.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

namespace nn = torch::nn;
using ::testing::Each;
using ::testing::HasSubstr;

// Has one of everything that real models have.
struct Zoo : nn::Module {
  Zoo() {
    register_parameter("tied", head->weight);
    register_parameter("unused", at::randn({5}));
    register_parameter("empty", at::empty({0, 3}));
  }

  at::Tensor loss() {
    const at::Tensor features = norm(conv(at::randn({4, 3, 5, 5}))).mean({2, 3});
    return (head(features) * scalar + frozen).square().mean() + half.square().sum() +
           brain.square().sum();
  }

  std::vector<at::Tensor> trainable() {
    std::vector<at::Tensor> found = parameters();
    found.erase(found.begin() + 4);  // The tied name.
    return found;
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(3, 4, 3));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(4));
  nn::Linear head = register_module("head", nn::Linear(4, 2));
  at::Tensor scalar = register_parameter("scalar", at::ones({}));
  at::Tensor half = register_parameter("half", at::randn({7}).to(at::kHalf));
  at::Tensor brain = register_parameter("brain", at::randn({7}).to(at::kBFloat16));
  at::Tensor frozen = register_parameter("frozen", at::randn({2}), false);
};

void expect_equal_state(const nn::Module& a, const nn::Module& b) {
  for (const auto& item : a.named_parameters()) {
    EXPECT_TRUE(item->equal(b.named_parameters()[item.key()])) << item.key();
  }
  for (const auto& item : a.named_buffers()) {
    EXPECT_TRUE(item->equal(b.named_buffers()[item.key()])) << item.key();
  }
}

TEST(Gossip, AllreduceGivesTheMeanGradientWithOrWithoutACall) {
  const LocalRun run(2);
  EXPECT_THAT(run.run([&](Rank rank) {
    Zoo model;
    torch::optim::SGD optimizer(model.trainable(), 0.01);
    Gossip gossip(model, optimizer, run.options(rank, {.algorithm = "allreduce", .codec = "fp32"}));
    const auto own = static_cast<double>(rank);
    for (const bool accumulates : {false, true, true}) {
      optimizer.zero_grad();
      (model.scalar * own + (rank == 0 ? model.half : model.brain).sum()).backward();
      if (accumulates) {
        (model.scalar * own).backward();
        gossip.reduce_gradients();
      }
      EXPECT_EQ(model.scalar.grad().item<float>(), accumulates ? 1 : 0.5);
      EXPECT_TRUE(model.half.grad().eq(0.5).all().item<bool>());
      EXPECT_FALSE(model.conv->weight.grad().defined());
      optimizer.step();
      gossip.step();
    }
    EXPECT_NEAR(model.scalar.item<float>(), 0.975, 1e-6);
    gossip.close();
    model.loss().backward();
  }),
              Each(""));
}

TEST(Gossip, AnyModelEndsWithTheSameBitsAfterUnequalSteps) {
  const std::vector<int> steps = {100, 10, 50, 0};
  const LocalRun run(4);
  std::vector<Zoo> models(4);
  models[1].conv->weight.set_data(
      models[1].conv->weight.contiguous(at::MemoryFormat::ChannelsLast));
  const at::Tensor frozen = models[0].frozen.clone();
  const at::Tensor unused = models[0].named_parameters()["unused"].clone();
  const auto before = models[0].loss().item<double>();

  EXPECT_THAT(run.run([&](Rank rank) {
    Zoo& model = models[rank];
    torch::optim::SGD optimizer(model.trainable(), 0.05);
    Gossip gossip(model, optimizer, run.options(rank));
    EXPECT_EQ(gossip.stats().parameters, 112 + 8 + 10 + 1 + 7 + 7 + 5);
    for (int step = 0; step < steps[rank]; ++step) {
      optimizer.zero_grad();
      model.loss().backward();
      model.loss().backward();
      optimizer.step();
      gossip.step();
    }
    gossip.average();
  }),
              Each(""));

  for (const Zoo& model : models) expect_equal_state(model, models[0]);
  EXPECT_TRUE(models[3].frozen.equal(frozen));
  EXPECT_TRUE(models[3].named_parameters()["unused"].equal(unused));
  EXPECT_EQ(models[3].norm->num_batches_tracked.item<std::int64_t>(), 201);
  EXPECT_LT(models[3].loss().item<double>(), before / 10);
}

TEST(Gossip, BuffersAreAveragedButNeverGossiped) {
  const LocalRun run(2);
  EXPECT_THAT(run.run([&](Rank rank) {
    nn::BatchNorm1d norm(3);
    Gossip gossip(*norm, run.options(rank));
    norm->running_mean.fill_(rank == 0 ? 0.123 : 0.877);
    const at::Tensor own = norm->running_mean.clone();
    for (int step = 0; step < 3; ++step) gossip.step();
    const auto state = gossip.averaged_state_dict();
    EXPECT_TRUE(norm->running_mean.equal(own));
    gossip.average();
    EXPECT_TRUE(norm->running_mean.allclose(at::full({3}, 0.5)));
    EXPECT_EQ(state[2].first, "running_mean");
    EXPECT_TRUE(state[2].second.equal(norm->running_mean));
  }),
              Each(""));
}

TEST(Gossip, FollowsMovedWeightsAndKeepsLoadedOnesExactly) {
  const LocalRun run(3);
  const at::Tensor loaded = at::randn({8, 8});
  EXPECT_THAT(run.run([&](Rank rank) {
    nn::Linear model(8, 8);
    torch::optim::SGD first({model->weight}, 0.1);
    torch::optim::Adam second({model->bias});
    Gossip gossip(*model, run.options(rank));
    model(at::randn({2, 8})).sum().backward();
    first.step();
    second.step();
    gossip.step();

    model->weight.set_data(loaded.clone());
    gossip.resync();
    for (int step = 0; step < 3; ++step) gossip.step();
    EXPECT_TRUE(model->weight.equal(loaded));

    model->weight.set_data(at::full({8, 8}, static_cast<float>(rank)));
    for (int step = 0; step < 5; ++step) gossip.step();
    EXPECT_TRUE(model->weight.allclose(at::ones({8, 8}), 0, 0.05));
  }),
              Each(""));
}

template <typename Optimizer, typename OptimizerOptions>
void expect_recovery_from_nan(const OptimizerOptions& options) {
  nn::Linear model(4, 4);
  Optimizer optimizer(model->parameters(), options);
  Gossip gossip(*model, optimizer);
  for (int step = 0; step < 15; ++step) {
    optimizer.zero_grad();
    (model(at::randn({2, 4})).sum() * (step == 2 ? NAN : 1)).backward();
    optimizer.step();
    gossip.step();
  }
  EXPECT_EQ(gossip.stats().rollbacks, 1);
}

TEST(Gossip, ARollbackClearsPoisonedOptimizerState) {
  expect_recovery_from_nan<torch::optim::SGD>(torch::optim::SGDOptions(0.1).momentum(0.9));
  expect_recovery_from_nan<torch::optim::Adam>(torch::optim::AdamOptions().amsgrad(true));
}

TEST(Gossip, AStateRestoresTheModelAndTheOptimizer) {
  std::vector<Zoo> models(2);
  std::vector<std::byte> state;
  for (Zoo& model : models) {
    torch::optim::Adam optimizer(model.trainable(), torch::optim::AdamOptions(0.01).eps(1e-3));
    model.frozen.copy_(models[0].frozen);
    Gossip gossip(model, optimizer);
    if (!state.empty()) gossip.load_state_dict(state);
    for (std::uint64_t step = gossip.stats().progress; step < 10; ++step) {
      if (step == 5) state = gossip.state_dict();
      at::manual_seed(step);
      optimizer.zero_grad();
      model.loss().backward();
      optimizer.step();
      gossip.step();
    }
  }
  expect_equal_state(models[0], models[1]);
  EXPECT_THAT(message_of([&] { Gossip(models[0]).load_state_dict(state); }),
              HasSubstr("has an optimizer"));
}

TEST(Gossip, TakesALayerThatIsUnfrozenAndNamesOneThatIsRetyped) {
  Zoo model;
  Gossip gossip(model);
  // A weight may rest for a while, as in a GAN's turns.
  model.brain.requires_grad_(false);
  gossip.step();
  model.frozen.requires_grad_(true);
  const std::uint64_t before = gossip.stats().parameters;
  gossip.step();
  EXPECT_EQ(gossip.stats().parameters, before + model.frozen.numel());
  model.scalar.set_data(model.scalar.to(at::kHalf));
  EXPECT_THAT(message_of([&] { gossip.step(); }), HasSubstr("is now weight \"scalar\" float16"));
}

TEST(Gossip, WarnsOfIdenticalGradientsAndOfUpdatesWithNoRound) {
  const LocalRun run(2);
  testing::internal::CaptureStderr();
  const auto errors = run.run([&](Rank rank) {
    nn::Linear model(2, 2);
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    Gossip gossip(*model, optimizer, run.options(rank));
    for (int step = 0; step < 20; ++step) {
      optimizer.zero_grad();
      model(torch::ones(2)).sum().backward();
      optimizer.step();
      if (step < 2) gossip.step();
    }
    gossip.average();
  });
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(errors, testing::Each(""));
  EXPECT_THAT(log, HasSubstr("its first gradient is identical to that of peer"));
  EXPECT_THAT(log, HasSubstr("moved far since the last round"));
}

TEST(Gossip, RefusesAnOptimizerThatTrainsSomethingElse) {
  nn::Linear model(2, 2);
  torch::optim::SGD optimizer(nn::Linear(3, 3)->parameters(), 0.1);
  EXPECT_THAT(message_of([&] { Gossip(*model, optimizer); }), HasSubstr("is not in the model"));
}

TEST(Gossip, AutogradNoticesARoundBetweenForwardAndBackward) {
  nn::Linear model(2, 2);
  Gossip gossip(*model);
  const at::Tensor loss = model->weight.square().sum();
  gossip.step();
  EXPECT_THAT(message_of<c10::Error>([&] { loss.backward(); }),
              HasSubstr("modified by an inplace"));
}

}  // namespace
}  // namespace rumor::test
