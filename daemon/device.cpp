#include "daemon/device.h"

#include <ATen/Context.h>
#include <rumor/error.h>
#include <torch/cuda.h>

#include <climits>

#include "core/util/text.h"

namespace rumor::daemon {
namespace {

int find_local_rank() {
  for (const char* name :
       {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    const auto rank = parse_integer(environment_variable(name));
    if (rank && *rank >= 0 && *rank <= INT_MAX) return static_cast<int>(*rank);
  }
  return 0;
}

}  // namespace

DeviceFacts find_device_facts(const DeviceSpec& spec) {
  if (!spec.is_cuda) return {};
  // libtorch knows of a CUDA runtime only if its CUDA library is loaded, with or without a GPU.
  return {.libtorch_has_cuda = at::Context::hasCUDART(),
          .gpus = static_cast<int>(torch::cuda::device_count()),
          .local_rank = find_local_rank()};
}

c10::Device choose_device(const DeviceSpec& spec, const DeviceFacts& facts) {
  if (!spec.is_cuda) return c10::kCPU;
  const auto refuse = [&](const std::string& reason) {
    const std::string name = spec.index ? cat("cuda:", *spec.index) : "cuda";
    return InvalidArgument(cat(spec.place, ": device is ", name, ", but ", reason));
  };
  if (!facts.libtorch_has_cuda) {
    throw refuse(
        "this rumord was built on a libtorch without CUDA. Build it with RUMOR_TORCH_WHEEL set to "
        "the folder of a PyTorch with CUDA, or write cpu.");
  }
  if (facts.gpus == 0) throw refuse("libtorch finds no GPU. Run `rumor doctor`, or write cpu.");
  const int index = spec.index.value_or(facts.local_rank % facts.gpus);
  if (index >= facts.gpus) throw refuse(cat("the last GPU here is cuda:", facts.gpus - 1, "."));
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

}  // namespace rumor::daemon
