// One round of pairwise gossip at interval 16, on one thread: Rumor's two passes, and a loop that
// only touches the same bytes. The weights take their steps off the clock.

#include <benchmark/benchmark.h>

#include <algorithm>

#include "core/backend/cpu/backend.h"

namespace {

constexpr std::size_t kBlock = rumor::kDefaultBlock;
constexpr std::size_t kInterval = 16;
constexpr std::size_t kSliceBlocks = 3'784;
constexpr std::size_t kParameters = kSliceBlocks * kInterval * kBlock;  // 124 million

// Calls `body` with the start of each block of a round's slice.
template <typename Body>
void for_slice(std::uint64_t round, const Body& body) {
  for (std::size_t i = 0; i < kSliceBlocks; ++i) body((i * kInterval + round % kInterval) * kBlock);
}

template <typename Round>
void time_turns(benchmark::State& state, std::span<float> weights, const Round& run_round) {
  std::uint64_t round = 0;
  for (auto _ : state) {
    state.PauseTiming();
    ++round;
    for_slice(round, [&](std::size_t start) { weights[start + round % kBlock] += 1e-3F; });
    state.ResumeTiming();
    run_round(round);
  }
}

void pairwise(benchmark::State& state, const char* codec) {
  const rumor::Bytes weights = rumor::zeroed_floats(kParameters);
  const rumor::Bytes momentum = rumor::zeroed_floats(kParameters);
  const std::vector<rumor::TensorView> views = {
      {.name = "w", .data = weights.data(), .shape = {kParameters}}};
  const rumor::Schedule schedule(rumor::Layout(views), {codec, rumor::CodecUse::kPairs}, kInterval);
  rumor::ThreadPool one_thread(1);
  const auto backend = rumor::make_cpu_backend(
      schedule, {.sends = rumor::UpdateRule::Sends::kOffers}, 1, one_thread);
  backend->bind(views);
  for_slice(0, [&](std::size_t start) { weights.as<float>()[start] = 1e-3F; });

  const auto offer = [&](std::uint64_t round) {
    return backend
        ->offer({.slice = round,
                 .step = rumor::OuterStep{0, 0.4F, 0.9F},
                 .reference = 0,
                 .rule_states = momentum.as<float>()})
        .diff;
  };
  rumor::Payload ours = offer(0);
  const rumor::Payload theirs = ours;
  time_turns(state, weights.as<float>(), [&](std::uint64_t round) {
    if (!schedule.is_valid_diff(round - 1, theirs)) state.SkipWithError("an offer is malformed");
    backend->exchange({round - 1, 0, &ours, {.diff = &theirs}, 0.5F, 1, momentum.as<float>()});
    ours = offer(round);
  });
  state.SetLabel(backend->kernel());
}

// Reads and writes x, p and m, and reads c. Then an exchange also writes c and reads two offers,
// and an offer writes one.
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
void touch_block(float* __restrict x, float* __restrict p, float* __restrict m, float* __restrict c,
                 std::uint8_t* __restrict ours, const std::uint8_t* __restrict theirs) {
  if (theirs != nullptr) {
    std::uint8_t sum = 0;
    for (std::size_t i = 0; i < kBlock / 2; ++i) sum ^= ours[i] ^ theirs[i];
    for (std::size_t i = 0; i < kBlock; ++i) {
      for (float* value : {&x[i], &p[i], &m[i], &c[i]}) *value += static_cast<float>(sum);
    }
    return;
  }
  for (std::size_t i = 0; i < kBlock; ++i) {
    for (float* value : {&x[i], &p[i], &m[i]}) *value += c[i];
  }
  std::fill_n(ours, kBlock / 2, 0);
}

void touch_slices(benchmark::State& state) {
  // The arrays are set apart, so that they share no cache sets.
  constexpr std::size_t kStride = kParameters + 1232;
  const rumor::Bytes arrays = rumor::zeroed_floats(4 * kStride);
  const rumor::Bytes offers = rumor::zeroed_floats(kSliceBlocks * kBlock / 4);
  const auto touch = [&](std::uint64_t round, bool exchanges) {
    std::uint8_t* codes = offers.as<std::uint8_t>().data();
    for_slice(round, [&](std::size_t start) {
      float* x = &arrays.as<float>()[start];
      touch_block(x, x + kStride, x + 2 * kStride, x + 3 * kStride, codes,
                  exchanges ? codes + offers.size() / 2 : nullptr);
      codes += kBlock / 2;
    });
  };
  time_turns(state, arrays.as<float>(), [&](std::uint64_t round) {
    touch(round - 1, true);
    touch(round, false);
    benchmark::ClobberMemory();
  });
}

}  // namespace

BENCHMARK(touch_slices)->Unit(benchmark::kMillisecond)->Iterations(32);
BENCHMARK_CAPTURE(pairwise, minmax4, "minmax4")->Unit(benchmark::kMillisecond)->Iterations(32);
BENCHMARK_CAPTURE(pairwise, minmax3, "minmax3")->Unit(benchmark::kMillisecond)->Iterations(32);
BENCHMARK_MAIN();
