// Runs ../gossip_cases.json on two peers. ../python/test_gossip_cases.py does the same in Python.

#include <gmock/gmock.h>
#include <rumor/torch.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <latch>

#include "tests/support/local_run.h"
#include "topology/yaml.h"

namespace rumor::test {
namespace {

torch::nn::Linear layer_with(const std::vector<float>& values) {
  torch::nn::Linear layer(torch::nn::LinearOptions(3, 1).bias(false));
  layer->weight.set_data(torch::tensor(values).reshape({1, 3}));
  return layer;
}

// Each step's gradient is 1, and the momentum is negligible.
struct CaseUser {
  void act(const std::string& action) {
    at::Tensor& weight = a->weight;
    std::vector<at::Tensor>& optimized = optimizer.param_groups()[0].params();
    const std::map<std::string, std::function<void()>> actions = {
        {"start", [&] { gossip.emplace(model, optimizer, options); }},
        {"start_without_optimizer",
         [&] {
           optimized.clear();
           gossip.emplace(model, options);
         }},
        {"step", [&] { step(1); }},
        {"step_with_nan", [&] { step(NAN); }},
        {"move", [&] { weight.set_data(weight.data().clone()); }},
        {"retype", [&] { weight.set_data(weight.data().to(at::kHalf)); }},
        {"make_float64", [&] { model.to(at::kDouble); }},
        {"add_buffer", [&] { bank = model.register_buffer("bank", torch::zeros(1)); }},
        {"add_sparse_buffer",
         [&] {
           const at::Tensor values = torch::tensor({0.0F, static_cast<float>(rank + 1)});
           bank = model.register_buffer("bank", values.to_sparse());
         }},
        {"grow_buffer", [&] { bank.resize_(static_cast<std::int64_t>(2 + rank)).fill_(5); }},
        {"add_buffer_to_weights", [&] { weight.data() += bank.to_dense().sum(); }},
        {"average", [&] { gossip->average(); }},
        {"add_rank", [&] { weight.data() += static_cast<float>(rank); }},
        {"replace", [&] { a = model.replace_module("a", layer_with({0.125, 1.75, 64})); }},
        {"retarget_optimizer", [&] { optimized[0] = weight; }},
        {"optimize_outsider", [&] { optimized.push_back(torch::ones(2, torch::requires_grad())); }},
        {"freeze", [&] { weight.requires_grad_(false); }},
        {"unfreeze", [&] { weight.requires_grad_(true); }},
        {"tie",
         [&] {
           model.register_module("b", layer_with({0, 0, 0}))->weight.set_data(weight.data());
         }},
        {"forward", [&] { loss = weight.square().sum(); }},
        {"forward_until_stopped",
         [&] {
           gossip->stop();
           EXPECT_THROW(for (;; gossip->step()) loss = weight.square().sum(), Stopped);
         }},
        {"backward", [&] { loss.backward(); }}};
    actions.at(action)();
  }

  void step(float gradient) {
    a->weight.mutable_grad() = torch::full_like(a->weight, gradient);
    optimizer.step();
    gossip->step();
  }

  Rank rank;
  Options options;
  torch::nn::Module model{};
  torch::nn::Linear a = model.register_module("a", layer_with({1, 2, 3}));
  torch::optim::SGD optimizer{model.parameters(), torch::optim::SGDOptions(1).momentum(1e-20)};
  std::optional<Gossip> gossip{};
  at::Tensor loss{};
  at::Tensor bank{};
};

void play_case(const Setting& test) {
  const LocalRun run(2);
  std::latch finished(2);
  const auto errors = run.run([&](Rank rank) {
    SCOPED_TRACE(test.require("name").text());
    CaseUser user{rank, run.options(rank, {.codec = "minmax4"})};
    std::string error;
    try {
      for (const Setting& action : test.require("actions").list()) user.act(action.text());
    } catch (const std::exception& thrown) {
      error = thrown.what();
    }
    finished.arrive_and_wait();
    if (const Setting* expected = test.find("error")) {
      EXPECT_THAT(error, testing::HasSubstr(expected->text()));
      return;
    }
    ASSERT_EQ(error, "");
    for (int i = 0; const Setting& value : test.require("weights").list()) {
      EXPECT_EQ(user.a->weight[0][i++].item<float>(), value.number(-100, 100));
    }
    const Setting* parameters = test.find("parameters");
    EXPECT_EQ(user.gossip->stats().parameters,
              parameters != nullptr ? parameters->number(0, 3) : 3);
  });
  EXPECT_THAT(errors, testing::Each(""));
}

TEST(GossipCases, HoldInCpp) {
  const Setting cases = read_yaml_file(FIXTURES "/../bindings/gossip_cases.json");
  for (const Setting& test : cases.list()) play_case(test);
}

}  // namespace
}  // namespace rumor::test
