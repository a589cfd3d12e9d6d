// Whole peers whose weights are on the stand-in device.

#include <gmock/gmock.h>
#include <rumor/peer.h>

#include <barrier>
#include <future>
#include <thread>

#include "algorithms/node/binding_state.h"
#include "cuda/device.h"
#include "tests/support/fleet.h"
#include "tests/support/local_group.h"
#include "tests/support/local_run.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using namespace std::chrono_literals;

// The stand-in's device memory is ordinary memory, so a test may touch it once the stream is done.
class DeviceWeights {
 public:
  explicit DeviceWeights(std::size_t count, int device = 0)
      : memory_(count * sizeof(float)), count_(count), device_(device) {
    std::ranges::copy(random_values(count, 0), memory_.get<float>());
  }

  std::vector<TensorView> views() const {
    return {{.name = "w",
             .data = memory_.get(),
             .shape = {static_cast<std::int64_t>(count_)},
             .device = device_}};
  }
  std::span<float> values() const {
    cudaStreamSynchronize(nullptr);
    return {memory_.get<float>(), count_};
  }
  Values get() const { return {values().begin(), values().end()}; }
  void nudge(std::uint64_t seed) const {
    std::ranges::transform(values(), random_values(count_, seed, 0.01F), values().begin(),
                           std::plus());
  }

 private:
  cuda::Memory memory_;
  std::size_t count_;
  int device_;
};

class GpuPeers : public ::testing::Test {
 protected:
  static constexpr std::size_t kCount = 9 * 2048 + 5;

  ~GpuPeers() override { probe() = {}; }

  static void set_stalled(bool stalled) {
    is_stalled = stalled;
    is_stalled.notify_all();
  }

  // Runs `body` on a GPU peer, beside a CPU peer that takes that many steps.
  static void run_pair(const Options& options, int steps,
                       const std::function<void(Peer&, DeviceWeights&)>& body,
                       std::size_t count = kCount) {
    const LocalRun run(2);
    DeviceWeights on_gpu(count);
    Weights on_cpu(random_values(count, 0));
    const auto errors = run.run([&](Rank rank) {
      Peer peer(rank == 0 ? on_gpu.views() : on_cpu.views(), run.options(rank, options));
      if (rank == 0) body(peer, on_gpu);
      for (int step = 0; rank == 1 && step < steps; ++step) {
        on_cpu.nudge(100 + step);
        peer.step();
        std::this_thread::sleep_for(2ms);
      }
      peer.average();
    });
    EXPECT_THAT(errors, Each(IsEmpty()));
    EXPECT_EQ(on_gpu.get(), on_cpu.get());
  }
};

TEST_F(GpuPeers, GiveTheBitsOfCpuPeersOverGrpc) {
  const std::vector<Options> setups = {{},
                                       {.interval = 2, .float_steps = 2},
                                       {.interval = 2, .state_memory = "host"},
                                       {.overlap = false},
                                       {.algorithm = "pairwise", .codec = "minmax4", .interval = 3},
                                       {.algorithm = "pairwise", .interval = 8}};
  for (const Options& options : setups) {
    const auto train = [&](int device) {
      const LocalRun run(3);
      const std::array weights = {DeviceWeights(kCount, device), DeviceWeights(kCount, kHost),
                                  DeviceWeights(kCount, device)};
      const auto errors = run.run([&](Rank rank) {
        Peer peer(weights[rank].views(), run.options(rank, options));
        for (std::uint64_t step = 1; step <= 10; ++step) {
          weights[rank].nudge(3 * step + rank);
          peer.step();
          EXPECT_EQ(peer.stats().progress, step);
          if (step == 5) peer.state_dict();
        }
      });
      EXPECT_THAT(errors, Each(IsEmpty()));
      return std::vector{weights[0].get(), weights[1].get(), weights[2].get()};
    };
    EXPECT_TRUE(train(0) == train(kHost)) << options.algorithm << options.interval.text();
  }
}

TEST_F(GpuPeers, AGroupOfGpusMixesWithAGroupOfCpusAtItsOwnPace) {
  const LocalRun run(2);
  const std::array weights = {DeviceWeights(kCount), DeviceWeights(kCount),
                              DeviceWeights(kCount, kHost), DeviceWeights(kCount, kHost)};
  const Options options = {
      .interval = 2, .outer_momentum = 0, .preset = "wan", .state_memory = "host"};
  const auto errors = run.run([&](Rank rank) {
    LocalGroup group({weights[2 * rank].views()[0], weights[2 * rank + 1].views()[0]},
                     run.options(rank, options));
    if (rank == 0) weights[1].nudge(1);
    for (int step = 0; step < 30; ++step) {
      group.peer->step();
      group.peer->mean(0);
    }
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
  Values halfway = random_values(kCount, 0);
  std::ranges::transform(halfway, random_values(kCount, 1, 0.005F), halfway.begin(), std::plus());
  for (const DeviceWeights* it : {&weights[1], &weights[3]})
    EXPECT_THAT(it->get(), ::testing::Pointwise(::testing::FloatNear(1e-4F), halfway));
}

// Work on the other rank's stream stands for a collective that waits for the first rank.
TEST_F(GpuPeers, AGroupsCheckpointWaitsForNoOtherRanksStream) {
  const std::array weights = {DeviceWeights(kCount), DeviceWeights(kCount)};
  LocalGroup group({weights[0].views()[0], weights[1].views()[0]}, {});
  const cuda::Owned<cudaStream_t> stream = cuda::make_stream();
  group.ranks[1]->use_stream(stream.get());
  group.peer->step();
  const std::vector<std::byte> expected = group.peer->state_dict();
  bool has_run = false;
  cudaLaunchHostFunc(stream.get(), [](void* flag) { *static_cast<bool*>(flag) = true; }, &has_run);
  EXPECT_EQ(group.group->save(*group.peer), expected);
  EXPECT_FALSE(has_run);
  group.peer->average();
  EXPECT_TRUE(has_run);
}

TEST_F(GpuPeers, RumorsOwnThreadsTouchNoOtherGpu) {
  const cuda::OnDevice on_device(1);
  const DeviceWeights weights(kCount, 1);
  probe().devices_used.clear();
  Peer(weights.views()).step();
  LocalGroup(weights.views(), {}).peer->step();
  EXPECT_THAT(probe().devices_used, ::testing::ElementsAre(1));
}

// The device is stalled, so a step that waited for a kernel or a copy would never return.
TEST_F(GpuPeers, ASteadyStepWaitsForNeitherTheDeviceNorPacking) {
  for (const Options& options :
       {Options{}, {.algorithm = "pairwise", .interval = 2}, {.interval = 8, .preset = "wan"}}) {
    run_pair(options, 30, [](Peer& peer, DeviceWeights& weights) {
      for (std::uint64_t step = 1; step <= 30; ++step) {
        weights.nudge(step);
        if (step < 10) {
          peer.step();
          continue;
        }
        peer.check();
        const std::size_t launches = probe().launches;
        const std::size_t unpacked = probe().host_functions;
        const std::size_t allocations = probe().allocations;
        set_stalled(true);
        auto call = std::async(std::launch::async, [&] { peer.step(); });
        EXPECT_EQ(call.wait_for(60s), std::future_status::ready) << "step " << step;
        EXPECT_GT(probe().launches, launches);
        EXPECT_EQ(probe().host_functions, unpacked);
        EXPECT_EQ(probe().allocations, allocations);
        EXPECT_EQ(peer.stats().steps, step);
        set_stalled(false);
        call.get();
        peer.check();
        EXPECT_GT(probe().host_functions, unpacked);
      }
    });
  }
}

TEST_F(GpuPeers, UnderTheWanPresetTheDeviceHoldsAtMostOneBytePerParameter) {
  constexpr std::size_t kMany = std::size_t{200} * 2048;
  const auto bytes_per_parameter = [](const Options& options) {
    take_peak_device_bytes();
    const auto train = [](Peer& peer, DeviceWeights& weights) {
      for (std::uint64_t step = 0; step < 20; ++step) {
        weights.nudge(step);
        peer.step();
      }
      peer.state_dict();
    };
    run_pair(options, 20, train, kMany);
    return static_cast<double>(take_peak_device_bytes()) / kMany - sizeof(float);
  };
  EXPECT_LE(bytes_per_parameter({.preset = "wan"}), 1);
  EXPECT_LE(bytes_per_parameter({.float_steps = 2, .preset = "wan"}), 1);
  EXPECT_GT(bytes_per_parameter({.preset = "wan", .state_memory = "device"}), 12);
}

TEST_F(GpuPeers, AWaitWhileTheDeviceIsBusyCountsAsWork) {
  const LocalRun run(2);
  const std::array weights = {DeviceWeights(kCount), DeviceWeights(kCount, kHost)};
  std::barrier meeting(2);
  const auto errors = run.run([&](Rank rank) {
    Peer peer(weights[rank].views(), run.options(rank));
    for (const bool is_busy : {true, false}) {
      if (rank == 0) peer.step();
      peer.check();
      if (rank == 0) set_stalled(is_busy);
      meeting.arrive_and_wait();
      const double before = peer.stats().seconds_waiting;
      if (rank == 1) std::this_thread::sleep_for(500ms);
      peer.step();
      if (rank == 1) peer.step();
      if (rank == 0) {
        EXPECT_EQ(peer.stats().seconds_waiting == before, is_busy);
        set_stalled(false);
      }
    }
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST_F(GpuPeers, NanIsRolledBackInTheNextStepAndReachesNoNeighbour) {
  run_pair({}, 8, [](Peer& peer, DeviceWeights& weights) {
    for (int step = 0; step < 8; ++step) {
      if (step == 3) weights.values()[7] = NAN;
      peer.step();
      EXPECT_EQ(peer.stats().rollbacks, step > 3 ? 1 : 0);
    }
    EXPECT_THAT(weights.get(), Each(::testing::FloatNear(0, 1.2F)));
  });
}

TEST_F(GpuPeers, AnErrorAfterTheStepHasReturnedIsThrownByTheNextCall) {
  const DeviceWeights weights(kCount);
  const auto diverge = [&] {
    Peer peer(weights.views(), {.algorithm = "pairwise"});
    for (int step = 0; step < 30; ++step) {
      weights.values()[7] = NAN;
      peer.step();
    }
  };
  EXPECT_THAT(message_of<Error>(diverge), HasSubstr("has held NaN or Inf 10 times"));

  Peer peer(weights.views());
  probe().fail_launches = true;
  EXPECT_THAT(message_of<Error>([&] { peer.step(); }), HasSubstr("could not launch a kernel"));
}

TEST_F(GpuPeers, AllDeviceMemoryComesFromTheProgramsAllocator) {
  const DeviceWeights weights(kCount);
  Options options = {.binding = std::make_shared<BindingState>()};
  std::size_t lent = 0;
  options.binding->allocator = [&](std::size_t bytes, int /*device*/) {
    lent += bytes;
    const auto memory = std::make_shared<cuda::Memory>(bytes);
    return std::shared_ptr<void>(memory, memory->get());
  };
  take_peak_device_bytes();
  Peer(weights.views(), options).step();
  EXPECT_EQ(take_peak_device_bytes(), lent + kCount * sizeof(float));
  EXPECT_GT(lent, kCount * sizeof(float));

  options.binding->allocator = [](std::size_t /*bytes*/, int /*device*/) { return nullptr; };
  EXPECT_THAT(message_of<Error>([&] { Peer(weights.views(), options); }),
              HasSubstr("bytes on the GPU: out of memory"));
}

TEST_F(GpuPeers, WarnOnceIfTheWholeModelCrossesToTheHost) {
  const DeviceWeights weights(250'000);
  const auto log_of = [&](const Options& options) {
    ::testing::internal::CaptureStderr();
    {
      Peer peer(weights.views(), options);
      peer.step();
      peer.step();
    }
    return ::testing::internal::GetCapturedStderr();
  };
  const std::string cost = "each step copies at least 1.0 MB from the GPU to the host";
  const std::vector<std::pair<Options, std::string>> slow = {
      {{.codec = "bf16"}, "the codec bf16"},
      {{.skew_correction = true}, "skew_correction"},
      {{.algorithm = "allreduce"}, "allreduce"}};
  for (const auto& [options, cause] : slow) {
    const std::string log = log_of(options);
    EXPECT_THAT(log, ::testing::AllOf(HasSubstr(cause), HasSubstr(cost)));
    EXPECT_EQ(log.find(cost), log.rfind(cost));
  }
  EXPECT_THAT(log_of({}), ::testing::Not(HasSubstr(cost)));
}

// When the centre of a star dies, some of the others need a second link, and so a second replica.
TEST_F(GpuPeers, AFailedAllocationDuringHealingEndsNobody) {
  for (Options options : {Options{}, {.algorithm = "pairwise"}, {.preset = "wan"}}) {
    SCOPED_TRACE(options.algorithm + options.preset);
    options.failure_timeout = 1;
    std::vector<DeviceWeights> weights;
    std::vector<std::vector<TensorView>> views(4);
    for (auto& own : views) own = weights.emplace_back(40).views();
    SimNetwork network(views, make_topology("{edges: [[0, 1], [0, 2], [0, 3]]}", 4, ""),
                       ValidatedOptions(options), 1);
    const auto node = [&](Rank rank) -> const Node& { return network.engine(rank).node(); };
    const auto train = [&](int steps) {
      for (int step = 0; step < steps; ++step) {
        network.settle();
        for (Rank rank = 0; rank < 4; ++rank) {
          if (network.is_running(rank) && !node(rank).busy()) network.begin(rank, StepRequest{});
        }
        network.settle();
        network.tick(0.05);
      }
    };
    train(5);
    probe().fail_allocations = true;
    network.kill(0);
    ::testing::internal::CaptureStderr();
    train(100);
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                ::testing::ContainsRegex("declined the link to .*out of memory"));
    for (Rank rank = 1; rank < 4; ++rank) {
      EXPECT_FALSE(node(rank).failure());
      EXPECT_GT(node(rank).protocol().clock().progress, 50);
      EXPECT_LE(node(rank).protocol().neighbours().size(), 1);
    }

    probe().fail_allocations = false;
    weights[1].nudge(1);
    train(300);
    for (Rank rank = 1; rank < 4; ++rank) {
      EXPECT_EQ(node(rank).member_list().present().size(), 3);
      EXPECT_THAT(weights[rank].get(),
                  ::testing::Pointwise(::testing::FloatNear(1e-3F), weights[1].get()));
    }
  }
}

}  // namespace
}  // namespace rumor::test
