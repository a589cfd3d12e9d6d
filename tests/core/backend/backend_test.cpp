#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <cfenv>

#include "core/backend/cpu/backend.h"
#include "core/backend/cpu/kernels.h"
#include "core/util/text.h"
#include "tests/conformance/gtest.h"
#include "tests/support/fleet.h"
#include "tests/support/reference.h"
#include "tests/support/sim_network.h"
#include "topology/generators.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace rumor::test {
namespace {

class CpuTarget final : public conformance::HostTarget {
  std::unique_ptr<Backend> make_backend(const Schedule& schedule, const UpdateRule& rule,
                                        std::size_t replicas) override {
    return make_cpu_backend(schedule, rule, replicas, threads_);
  }
  ThreadPool threads_{2};
};

RUMOR_CONFORMANCE_SUITE(Cpu) {
  CpuTarget target;
  GetParam().run(target);
}

// Degrees differ, so the weights do too.
constexpr const char* kGraph = "{edges: [[0, 1], [1, 2], [2, 3], [3, 1]]}";

Options options_for(const ReferenceRun::Setup& setup) {
  const char* minmax = setup.top == 255 ? "minmax8" : "minmax4";
  return {.codec = cat(setup.top == 0 ? "fp32" : minmax, ":block=", setup.block),
          .interval = static_cast<int>(setup.interval),
          .overlap = setup.overlap,
          .init = "keep",
          .remainder = setup.keeps_remainder ? "keep" : "drop"};
}

void expect_reference(const ReferenceRun::Setup& setup, std::size_t count, int threads = 1) {
  Options options = options_for(setup);
  options.threads = threads;
  SCOPED_TRACE(cat(cpu::simd_target(), " ", name_of(setup.dtype), " ", options.codec, " interval ",
                   setup.interval, " overlap ", setup.overlap));
  Fleet fleet(4, count, setup.dtype);
  ReferenceRun reference(make_topology(kGraph, 4, "").graph, fleet.get(), setup);
  Simulation simulation(fleet.views(), kGraph, options);
  for (std::uint64_t step = 0; step < 5; ++step) {
    for (Rank rank = 0; rank < 4; ++rank) fleet.peers[rank].nudge(step * 4 + rank);
    auto expected = fleet.get();
    reference.step(expected);
    simulation.step();
    ASSERT_TRUE(fleet.get() == expected) << "step " << step;
  }
  EXPECT_TRUE(values_of(simulation.replica(1, 3)[0]) == reference.published(3));
}

TEST(Backend, MatchesTheScalarRoundInEverySetting) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const float top : {0.0F, 15.0F, 255.0F}) {
      for (const std::size_t block : {0, 101}) {
        for (const std::size_t interval : {1, 3}) {
          for (const bool overlap : {true, false}) {
            expect_reference({dtype, top, block, interval, overlap}, 777);
            expect_reference({dtype, top, block, interval, overlap, false}, 777);
          }
        }
      }
    }
  }
}

TEST(Backend, MatchesTheScalarRoundOnEveryTarget) {
  for (const std::int64_t target : simd_targets()) {
    const ForcedTarget forced(target);
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
      expect_reference({.dtype = dtype}, 4133);
      expect_reference({.dtype = dtype, .keeps_remainder = false}, 4133);
      expect_reference({.dtype = dtype, .top = 15, .interval = 2}, 4133);
    }
  }
}

TEST(Backend, MatchesTheScalarRoundOnSeveralThreads) {
  expect_reference({.top = 0}, 270'001, 3);
  expect_reference({.interval = 2}, 530'001, 3);
}

TEST(Backend, ReplicasEqualTheirOwnersWhenTargetsDiffer) {
  const auto targets = simd_targets();
  Fleet fleet(5, 4133);
  SimNetwork network(fleet.views(), make_topology("ring", 5, ""),
                     ValidatedOptions({.init = "keep", .remainder = "drop"}), 0);
  network.settle();
  for (std::uint64_t step = 0; step < 2 * targets.size(); ++step) {
    for (Rank rank = 0; rank < 5; ++rank) {
      const ForcedTarget forced(targets[(rank + step) % targets.size()]);
      fleet.peers[rank].nudge(step * 5 + rank);
      network.begin(rank, StepRequest{});
      network.settle();
    }
  }
  for (Rank rank = 0; rank < 5; ++rank) {
    for (const Rank owner : network.topology().graph.neighbours(rank)) {
      network.begin(rank, ReplicaRequest{owner});
      network.settle();
      const Bytes flat = network.engine(rank).take_outcome().payload[0];
      const auto replica = flat.as<float>().first(4133);
      EXPECT_EQ(bits_of({replica.begin(), replica.end()}), bits_of(fleet.peers[owner].get()));
    }
  }
}

TEST(Backend, IgnoresAndRestoresTheCallersFloatMode) {
  const auto run = [](bool odd_mode) {
    Fleet fleet(3, 100);
    for (Rank rank = 0; rank < 3; ++rank) fleet.peers[rank].set(random_values(100, rank, 1e-38F));
    Simulation simulation(fleet.views(), "ring", {.codec = "fp32", .init = "keep"});
    if (odd_mode) {
      std::fesetround(FE_UPWARD);
#ifdef __SSE2__
      _mm_setcsr(_mm_getcsr() | 0x8040);  // Flush denormals, going in and coming out.
#endif
    }
    simulation.step();
    simulation.average();
    EXPECT_EQ(std::fegetround(), odd_mode ? FE_UPWARD : FE_TONEAREST);
    std::fesetenv(FE_DFL_ENV);
    return bits_of(fleet.peers[0].get());
  };
  EXPECT_EQ(run(true), run(false));
}

TEST(Backend, StridesChangeNothing) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    constexpr std::int64_t kRows = 70;
    constexpr std::int64_t kCols = 41;
    const auto transpose = [](const Values& values) {
      Values result(values.size());
      for (std::size_t i = 0; i < values.size(); ++i)
        result[i % kCols * kRows + i / kCols] = values[i];
      return result;
    };
    Fleet packed(3, kRows * kCols, dtype);
    Fleet mixed = packed;
    mixed.peers[1].set(transpose(mixed.peers[1].get()));
    for (Fleet* fleet : {&packed, &mixed}) {
      auto views = fleet->views();
      for (auto& peer : views) peer[0].shape = {kRows, kCols};
      if (fleet == &mixed) views[1][0].strides = {1, kRows};
      Simulation simulation(views, "ring", {.interval = 2, .init = "keep"});
      for (int step = 0; step < 3; ++step) simulation.step();
    }
    EXPECT_EQ(mixed.peers[0].get(), packed.peers[0].get());
    EXPECT_EQ(mixed.peers[1].get(), transpose(packed.peers[1].get()));
  }
}

}  // namespace
}  // namespace rumor::test
