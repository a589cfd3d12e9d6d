// The CUDA back end's own sources, on the stand-in runtime.

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "cuda/backend.h"
#include "cuda/device.h"
#include "tests/conformance/gtest.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using conformance::make_cuda_target;
using ::testing::HasSubstr;

// On device 1, while device 0 is the current one.
RUMOR_CONFORMANCE_SUITE(EmulatedCuda) {
  GetParam().run(*make_cuda_target(1));
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
}

RUMOR_CONFORMANCE_SUITE(EmulatedCudaWithStateOnHost) { GetParam().run(*make_cuda_target(0, true)); }

// Without a wait, a kernel may also read a table that has not arrived, and crash. So each attempt
// gets a process of its own.
TEST(Emulation, CatchesEveryBarrierAndWaitThatIsRemoved) {
  const auto run_cases = [] {
    for (const conformance::Case& it : conformance::cases()) {
      const std::string_view name = it.name;
      if (name == "CodecsByTensor" || name == "AveragingAndCopies") it.run(*make_cuda_target(0));
    }
  };
  run_cases();
  const std::set<std::string> places = probe().sync_points;
  EXPECT_THAT(places, ::testing::Contains(HasSubstr(".cuh")).Times(7));
  EXPECT_THAT(places, ::testing::Contains(HasSubstr("channel.cpp")).Times(3));
  EXPECT_THAT(places, ::testing::Contains(HasSubstr("pass_queue.cpp")).Times(3));
  const auto passes_without = [&](const std::string& place) {
    probe().removed = place;
    try {
      run_cases();
    } catch (const conformance::Mismatch&) {
      std::_Exit(1);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(passes_without("nothing"), ::testing::ExitedWithCode(0), "");
  for (const std::string& place : places) EXPECT_DEATH(passes_without(place), "") << place;
}

// A ring peer with one float32 tensor, after its first round.
class SteadyRound : public ::testing::Test {
 protected:
  static constexpr std::int64_t kCount = std::int64_t{16} * 2048;

  SteadyRound() {
    backend->bind(views);
    nudge(0);
    backend->capture();
    nudge(1);
    diff = backend->run({.publish = 0}).diff;
    nudge(2);
    target->read(memory, 1);
    probe() = {};
  }
  ~SteadyRound() override { probe() = {}; }

  void nudge(std::uint64_t seed) {
    const Values values = random_values(kCount, seed);
    target->write(memory, std::as_bytes(std::span(values)));
  }

  void run() {
    const std::vector<MixInput> inputs = {{0, 0.3F, &diff}, {1, 0.3F, &diff}};
    backend->bind(views);
    backend->run({0, inputs, 1, {0, 4096}, {0, 4096}});
  }

  std::unique_ptr<conformance::Target> target = make_cuda_target(0);
  std::byte* memory = target->allocate(4 * kCount);
  std::vector<TensorView> views = {{.name = "w", .data = memory, .shape = {kCount}, .device = 0}};
  conformance::Method method{"minmax8"};
  Schedule schedule{Layout(views), method.codecs, 1};
  std::unique_ptr<Backend> backend = target->make_backend(schedule, method.rule, 2);
  Payload diff;
};

TEST_F(SteadyRound, AllocatesNothingAndLaunchesTheRoundAndItsChecksums) {
  run();
  EXPECT_EQ(probe().allocations, 0);
  EXPECT_EQ(probe().launches, 2);
}

TEST_F(SteadyRound, Moves35BytesAParameterAndOnlyCodesCrossToTheHost) {
  probe().counts_accesses = true;
  run();
  EXPECT_EQ(probe().vector_bytes, 35 * kCount);
  // Each block of 2,048 values also has a tile of 48 bytes, and in each diff a header of 32.
  EXPECT_NEAR(static_cast<double>(probe().bytes_to_device) / kCount, 2 + 112.0 / 2048, 0.005);
  EXPECT_NEAR(static_cast<double>(probe().bytes_to_host) / kCount, 1, 0.02);
}

TEST_F(SteadyRound, ACudaErrorBecomesAnException) {
  probe().fail_launches = true;
  EXPECT_EQ(message_of<Error>([&] { run(); }),
            "CUDA could not launch a kernel: unspecified launch failure.");
  EXPECT_THAT(message_of<Error>([&] { make_cuda_backend(schedule, method.rule, 2, {5}); }),
              HasSubstr("invalid device"));
}

TEST_F(SteadyRound, AWeightOnAnotherDeviceIsNamed) {
  views[0].device = kHost;
  EXPECT_THAT(message_of([&] { run(); }),
              HasSubstr("\"w\" is on the CPU, but this peer works on cuda:0"));
}

TEST(MixedRing, CpuAndGpuPeersGiveTheBitsOfCpuPeers) {
  const std::vector<std::pair<DType, Options>> setups = {
      {DType::kFloat32, {.interval = 2}},
      {DType::kBFloat16, {.interval = 2}},
      {DType::kFloat32, {.algorithm = "choco", .codec = "terngrad", .float_steps = 1}},
      {DType::kBFloat16, {.algorithm = "choco", .codec = "natural"}},
      {DType::kFloat32, {.algorithm = "allreduce", .codec = "twobit"}}};
  for (const auto& setup : setups) {
    const DType dtype = setup.first;
    const auto train = [&](bool on_gpus) {
      Fleet fleet(4, 4500, dtype);
      std::vector<float> statistics = {1, 2, 3, 6};
      auto views = fleet.views();
      const auto host_views = views;
      const std::size_t bytes = 4500 * size_of(dtype);
      const auto target = make_cuda_target(0);
      for (std::size_t rank = 0; rank < 4; ++rank) {
        // A buffer may stay on the host.
        views[rank].push_back({"b", &statistics[rank], {}, {}, DType::kFloat32, Role::kBuffer});
        if (!on_gpus || rank % 2 == 0) continue;
        views[rank][0].data = target->allocate(bytes);
        views[rank][0].device = 0;
      }
      const auto exchange = [&](bool to_gpus) {
        for (std::size_t rank = 1; on_gpus && rank < 4; rank += 2) {
          auto* host = static_cast<std::byte*>(host_views[rank][0].data);
          auto* device = static_cast<std::byte*>(views[rank][0].data);
          if (to_gpus) target->write(device, {host, bytes});
          std::ranges::copy(target->read(device, bytes), host);
        }
      };
      exchange(true);
      Simulation simulation(views, "ring", setup.second);
      EXPECT_EQ(simulation.stats(1).kernel.starts_with("cuda:0 (emulated)"), on_gpus);
      std::vector<std::vector<TensorView>> gradients;
      gradients.reserve(views.size());
      for (const auto& peer : views) gradients.push_back({peer[0]});
      for (std::uint64_t step = 0; step < 6; ++step) {
        exchange(false);
        for (std::size_t rank = 0; rank < 4; ++rank) fleet.peers[rank].nudge(4 * step + rank);
        exchange(true);
        // The weights will do as their own gradients.
        if (step == 1) simulation.reduce_gradients(gradients);
        if (step == 2) simulation.average();
        if (step == 3) simulation.resync();
        simulation.step();
      }
      exchange(false);
      const bool gossips = setup.second.algorithm != "allreduce";
      return std::pair(fleet.get(), gossips ? values_of(simulation.replica(1, 2)[0]) : Values());
    };
    EXPECT_TRUE(train(true) == train(false)) << setup.second.codec;
  }
}

}  // namespace
}  // namespace rumor::test
