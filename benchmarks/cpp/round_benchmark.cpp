// One round of minmax8 on a ring, on one thread: Rumor's fused pass, and the same arithmetic in
// in-place libtorch operations. Between rounds, and off the clock, the weights take a step.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

#include <array>

#include "core/backend/cpu/backend.h"

namespace {

constexpr std::int64_t kBlock = rumor::kDefaultBlock;
constexpr std::int64_t kBlocks = 12'208;
constexpr std::int64_t kParameters = kBlocks * kBlock;  // 25.0 million
constexpr float kWeight = 1.0F / 3;

template <typename Round>
void time_rounds(benchmark::State& state, at::Tensor& weights, const Round& round) {
  const at::Tensor step = at::randn_like(weights) * 1e-3;
  for (auto _ : state) {
    state.PauseTiming();
    weights.add_(step);
    state.ResumeTiming();
    round();
  }
  state.SetItemsProcessed(state.iterations() * kParameters);
}

void fused(benchmark::State& state, const char* codec, rumor::DType dtype) {
  at::Tensor weights =
      at::randn({kParameters}).to(dtype == rumor::DType::kFloat32 ? at::kFloat : at::kBFloat16);
  const std::vector<rumor::TensorView> views = {
      {.name = "w", .data = weights.data_ptr(), .shape = {kParameters}, .dtype = dtype}};
  const rumor::Schedule schedule(rumor::Layout(views), {codec, rumor::CodecUse::kDropError}, 1);
  rumor::ThreadPool one_thread(1);
  const auto backend = rumor::make_cpu_backend(schedule, rumor::UpdateRule(), 2, one_thread);
  backend->bind(views);
  backend->capture();

  std::array<rumor::Payload, 2> diffs;
  for (rumor::Payload& diff : diffs) {
    weights.add_(at::randn_like(weights), 1e-2);
    diff = backend->run({.publish = 0}).diff;
  }
  const std::array<rumor::MixInput, 2> inputs = {
      {{0, kWeight, &diffs[0]}, {1, kWeight, &diffs[1]}}};
  time_rounds(state, weights, [&] {
    for (const rumor::Payload& diff : diffs) {
      if (!schedule.is_valid_diff(0, diff)) state.SkipWithError("a diff is malformed");
    }
    benchmark::DoNotOptimize(backend->run({.mix = 0, .inputs = inputs, .publish = 1}));
  });
  state.SetLabel(backend->kernel());
}

// Moves the same 35 bytes per parameter as a round, with almost no arithmetic.
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
void touch(float* __restrict x, float* __restrict p, float* __restrict left,
           float* __restrict right, const std::uint8_t* __restrict from_left,
           const std::uint8_t* __restrict from_right, std::uint8_t* __restrict codes) {
  for (std::int64_t i = 0; i < kParameters; ++i) {
    x[i] += 1;
    p[i] += 1;
    left[i] += 1;
    right[i] += 1;
    codes[i] = from_left[i] ^ from_right[i];
  }
}

void touch_only(benchmark::State& state) {
  at::Tensor weights = at::randn({kParameters});
  // The same kind of memory as the back end's, set apart so that the arrays share no cache sets.
  constexpr std::size_t kGap = 4160;
  const rumor::Bytes copies = rumor::zeroed_floats(3 * (kParameters + kGap));
  const rumor::Bytes codes = rumor::zeroed_floats(kParameters);
  const auto copy = [&](std::size_t i) {
    return &copies.as<float>()[kGap + i * (kParameters + kGap)];
  };
  const auto diff = [&](std::size_t i) {
    return &codes.as<std::uint8_t>()[i * (kParameters + kGap)];
  };
  time_rounds(state, weights, [&] {
    touch(weights.data_ptr<float>(), copy(0), copy(1), copy(2), diff(0), diff(1), diff(2));
    benchmark::ClobberMemory();
  });
}

// Each row is one block. All large tensors are allocated once.
class TorchRound {
 public:
  at::Tensor x = at::randn({kBlocks, kBlock});

  TorchRound() {
    for (Diff& diff : incoming_) encode(work_.normal_(0, 1e-2), diff);
  }

  void run() {
    for (std::size_t j = 0; j < replicas_.size(); ++j) {
      replicas_[j].add_(decode(incoming_[j]));
      x.add_(at::sub_out(work_, replicas_[j], p_), kWeight);
    }
    encode(at::sub_out(work_, x, p_), outgoing_);
    p_.add_(work_.add_(outgoing_.lowest).div_(outgoing_.scale));
    x.copy_(p_);
  }

 private:
  struct Diff {
    at::Tensor codes = at::empty({kBlocks, kBlock}, at::kByte);
    at::Tensor scale;
    at::Tensor lowest;
  };

  // Leaves the codes in `values` too, as floats.
  static void encode(at::Tensor& values, Diff& diff) {
    const at::Tensor most = values.amax(1, true);
    diff.scale = 255 / (most - values.amin(1, true) + 1e-7);
    diff.lowest = (most * diff.scale).round() - 255;
    diff.codes.copy_(values.mul_(diff.scale).round_().sub_(diff.lowest).clamp_(0, 255));
  }

  at::Tensor& decode(const Diff& diff) {
    return work_.copy_(diff.codes).add_(diff.lowest).div_(diff.scale);
  }

  at::Tensor p_ = x.clone();
  at::Tensor work_ = at::empty_like(x);
  std::array<at::Tensor, 2> replicas_ = {x.clone(), x.clone()};
  std::array<Diff, 2> incoming_;
  Diff outgoing_;
};

void libtorch_minmax8(benchmark::State& state) {
  TorchRound round;
  time_rounds(state, round.x, [&] { round.run(); });
}

}  // namespace

BENCHMARK(touch_only)->Unit(benchmark::kMillisecond);
BENCHMARK(libtorch_minmax8)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(fused, minmax8, "minmax8", rumor::DType::kFloat32)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(fused, minmax4, "minmax4", rumor::DType::kFloat32)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(fused, minmax8_bfloat16, "minmax8", rumor::DType::kBFloat16)
    ->Unit(benchmark::kMillisecond);

int main(int argc, char** argv) {
  at::set_num_threads(1);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
