// Fits a line. Each peer's samples show only some of the features, so none could do it alone.
//
//   rumor launch -n 4 -- ./regression

#include <rumor/torch.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <iostream>
#include <string>

int main() try {
  constexpr int kFeatures = 16;
  const torch::Tensor truth = torch::linspace(-1, 1, kFeatures);

  torch::nn::Linear model(kFeatures, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  rumor::Gossip gossip(*model, optimizer, {.codec = "minmax8"});

  torch::manual_seed(gossip.rank());
  const torch::Tensor visible = torch::arange(kFeatures).remainder(gossip.size()).eq(gossip.rank());
  for (int step = 0; step < 400; ++step) {
    const torch::Tensor inputs = torch::randn({32, kFeatures}) * visible;
    optimizer.zero_grad();
    torch::mse_loss(model(inputs).squeeze(1), inputs.matmul(truth)).backward();
    optimizer.step();
    gossip.step();
  }
  gossip.average();

  const auto error = (model->weight - truth).abs().max().item<double>();
  std::cout << gossip.name() + ": largest error " + std::to_string(error) + "\n";
} catch (const rumor::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
