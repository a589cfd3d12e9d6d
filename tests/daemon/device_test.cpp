#include "daemon/device.h"

#include <gmock/gmock.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "daemon/checkpoints.h"
#include "daemon/optimizers.h"
#include "runtime/checkpoint/archive.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

class JobDevice : public ::testing::Test {
 protected:
  std::string choose(const std::string& line, const daemon::DeviceFacts& facts) const {
    const auto file = folder.write("job.yaml", "model: mlp\ndata: {path: .}\nsteps: 1\n" + line);
    return daemon::choose_device(daemon::read_job(file, {}).device, facts).str();
  }
  std::string refusal(const std::string& line, const daemon::DeviceFacts& facts) const {
    return message_of([&] { choose(line, facts); });
  }

  TempFolder folder;
  const daemon::DeviceFacts four_gpus = {.libtorch_has_cuda = true, .gpus = 4, .local_rank = 6};
};

TEST_F(JobDevice, IsTheCpuUnlessTheJobAsksForAGpu) {
  EXPECT_EQ(choose("", four_gpus), "cpu");
  EXPECT_EQ(choose("device: cpu", {}), "cpu");
}

TEST_F(JobDevice, LocalPeersTakeTheGpusInTurnUnlessOneIsNamed) {
  EXPECT_EQ(choose("device: cuda", four_gpus), "cuda:2");
  EXPECT_EQ(choose("device: cuda:0", four_gpus), "cuda:0");
  EXPECT_EQ(choose("device: CUDA:3", four_gpus), "cuda:3");
}

TEST_F(JobDevice, AMissingGpuIsRefusedWithItsLineAndCause) {
  EXPECT_THAT(refusal("device: cuda", {}),
              HasSubstr("job.yaml:4: device is cuda, but this rumord was built on a libtorch"));
  EXPECT_THAT(refusal("device: cuda", {.libtorch_has_cuda = true}), HasSubstr("finds no GPU"));
  EXPECT_THAT(refusal("device: cuda:4", four_gpus),
              HasSubstr("device is cuda:4, but the last GPU here is cuda:3."));
}

TEST_F(JobDevice, OtherNamesAreRefused) {
  for (const std::string name : {"gpu", "'cuda:'", "cuda:-1", "cuda:x", "cuda:4294967296"}) {
    EXPECT_THAT(refusal("device: " + name, four_gpus), HasSubstr("must be cpu, cuda, or cuda:N"))
        << name;
  }
}

TEST(DeviceCheckpoint, HoldsTheGpusGeneratorOnlyIfThereIsOne) {
  daemon::Checkpoint checkpoint = {.generator = {std::byte{1}}};
  const std::vector<std::byte> plain = daemon::pack_checkpoint(checkpoint);
  EXPECT_FALSE(Archive(plain, "rumord").has("cuda_generator"));
  EXPECT_TRUE(daemon::unpack_checkpoint(plain).cuda_generator.empty());

  checkpoint.cuda_generator = {std::byte{2}, std::byte{3}};
  const daemon::Checkpoint read = daemon::unpack_checkpoint(daemon::pack_checkpoint(checkpoint));
  EXPECT_EQ(read.generator, checkpoint.generator);
  EXPECT_EQ(read.cuda_generator, checkpoint.cuda_generator);
}

// Takes a step, and moves the state to libtorch's meta device, which stands in for a GPU.
template <typename State>
State moved_state(const std::string& kind) {
  const at::Tensor weight = at::ones({3}).requires_grad_();
  const auto optimizer = daemon::make_optimizer({.kind = kind, .momentum = 0.9}, {weight});
  weight.sum().backward();
  optimizer->step();
  daemon::move_optimizer_state(*optimizer, at::kMeta);
  return dynamic_cast<State&>(*optimizer->state().begin()->second);
}

TEST(DeviceCheckpoint, EachOptimizersStateMovesToTheDevice) {
  EXPECT_TRUE(moved_state<torch::optim::SGDParamState>("sgd").momentum_buffer().is_meta());
  const auto adam = moved_state<torch::optim::AdamParamState>("adam");
  EXPECT_TRUE(adam.exp_avg().is_meta() && adam.exp_avg_sq().is_meta());
  const auto adamw = moved_state<torch::optim::AdamWParamState>("adamw");
  EXPECT_TRUE(adamw.exp_avg().is_meta() && adamw.exp_avg_sq().is_meta());
}

}  // namespace
}  // namespace rumor::test
