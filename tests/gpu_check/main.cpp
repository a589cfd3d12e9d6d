// gpu_check cases: runs the conformance cases on the GPU.
// gpu_check time [BLOCKS]: times a ring peer's round, beside a copy on the device.
// It exits with 77 if there is no GPU.

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <string_view>

#include "core/util/random.h"
#include "core/util/text.h"
#include "cuda/backend.h"
#include "cuda/channel.h"
#include "cuda/slots.h"
#include "tests/conformance/target.h"

namespace rumor {
namespace {

constexpr int kSkipped = 77;
constexpr int kRepeats = 9;
constexpr double kRoundBytes = 35;  // A parameter.

int run_cases() {
  int failed = 0;
  for (const conformance::Case& it : conformance::cases()) {
    try {
      for (const bool on_host : {false, true}) it.run(*conformance::make_cuda_target(0, on_host));
      std::cout << "ok      " << it.name << "\n";
    } catch (const std::exception& error) {
      std::cout << "FAILED  " << it.name << ": " << error.what() << "\n";
      ++failed;
    }
  }
  std::cout << conformance::cases().size() - failed << " passed, " << failed << " failed\n";
  return failed == 0 ? 0 : 1;
}

// The median, in ms. Each time includes one launch and one wait, which is some microseconds.
double time_of(const std::function<void()>& prepare, const std::function<void()>& work) {
  std::vector<double> times;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    prepare();
    cuda::check(cudaStreamSynchronize(nullptr), "prepare");
    const auto start = std::chrono::steady_clock::now();
    work();
    cuda::check(cudaStreamSynchronize(nullptr), "run");
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  return times[kRepeats / 2];
}

int run_timing(std::int64_t blocks) {
  const std::int64_t count = blocks * cuda::kTileValues;
  const std::size_t bytes = count * sizeof(float);
  const cuda::Memory x(bytes);
  const cuda::Memory noise(2 * bytes);
  const cuda::Memory copies(3 * bytes);
  cuda::Channel channel;
  Random random(0);
  std::vector<float> values(2 * count);
  for (float& value : values) value = static_cast<float>(random.uniform());
  channel.upload(noise.get(), values.data(), noise.size(), nullptr);
  // New weights each time, or the diffs would be zero and cost nothing.
  int turn = 0;
  const auto step = [&] {
    cuda::check(cudaMemcpyAsync(x.get(), noise.get() + ++turn % 2 * bytes, bytes,
                                cudaMemcpyDeviceToDevice, nullptr),
                "copy");
  };

  const std::vector<TensorView> views = {
      {.name = "w", .data = x.get(), .shape = {count}, .device = 0}};
  const conformance::Method method("minmax8");
  const Schedule schedule(Layout(views), method.codecs, 1);
  const auto backend = make_cuda_backend(schedule, method.rule, 2, {});
  backend->bind(views);
  step();
  const Payload diff = backend->run({.publish = 0}).diff;
  const std::vector<MixInput> inputs = {{0, 1.0F / 3, &diff}, {1, 1.0F / 3, &diff}};
  const double whole = time_of(step, [&] { backend->run({0, inputs, 1}); });

  const cuda::Slots slots({Kernel::kMinMax8}, schedule.segments(0), 0);
  const cuda::Memory diffs(3 * slots.end());
  std::vector<std::byte> unpacked(slots.end());
  for (std::size_t part = 0; part < diff.size(); ++part)
    slots.put(part, {&diff[part], 1}, unpacked.data());
  for (const std::size_t offset : {std::size_t{0}, slots.end()})
    channel.upload(diffs.get() + offset, unpacked.data(), unpacked.size(), nullptr);
  const cuda::Memory tiles(slots.tiles().size() * sizeof(cuda::Tile));
  channel.upload(tiles.get(), slots.tiles().data(), tiles.size(), nullptr);
  const struct Tables {
    cuda::Tensor tensor;
    cuda::Neighbour neighbours[2];
  } tables = {{.data = x.get(), .item = sizeof(float), .dtype = DType::kFloat32},
              {{copies.get<float>() + count, diffs.get(), 1.0F / 3},
               {copies.get<float>() + 2 * count, diffs.get() + slots.end(), 1.0F / 3}}};
  const cuda::Memory on_device(sizeof tables);
  channel.upload(on_device.get(), &tables, sizeof tables, nullptr);
  cuda::check(cudaMemsetAsync(copies.get(), 0, copies.size(), nullptr), "clear");
  const cuda::Round round = {.kernel = {Kernel::kMinMax8},
                             .tensors = on_device.get<cuda::Tensor>(),
                             .tiles = {tiles.get<cuda::Tile>(), slots.tiles().size()},
                             .neighbours = reinterpret_cast<cuda::Neighbour*>(
                                 on_device.get() + offsetof(Tables, neighbours)),
                             .degree = 2,
                             .published = copies.get<float>(),
                             .diff = diffs.get() + 2 * slots.end()};
  const double kernel = time_of(step, [&] { cuda::launch_round(round, nullptr); });
  const double copy = time_of([] {}, step);

  const double kernel_rate = kRoundBytes * static_cast<double>(count) / kernel / 1e6;
  const double copy_rate = 2 * static_cast<double>(bytes) / copy / 1e6;
  std::cout << count << " parameters on " << backend->kernel() << "\n"
            << "copy on the device  " << copy << " ms, " << copy_rate << " GB/s\n"
            << "fused kernel        " << kernel << " ms, " << kernel_rate << " GB/s, "
            << 100 * kernel_rate / copy_rate << "% of the copy\n"
            << "with host copies    " << whole << " ms\n";
  return 0;
}

}  // namespace
}  // namespace rumor

int main(int argc, char** argv) try {
  int device = 0;
  if (const cudaError_t status = cudaGetDevice(&device); status != cudaSuccess) {
    std::cout << "No GPU: " << cudaGetErrorString(status) << "\n0 passed, 0 failed, "
              << rumor::conformance::cases().size() << " skipped\n";
    return rumor::kSkipped;
  }
  if (argc < 2 || std::string_view(argv[1]) != "time") return rumor::run_cases();
  return rumor::run_timing(rumor::parse_integer(argc > 2 ? argv[2] : "").value_or(48'832));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
