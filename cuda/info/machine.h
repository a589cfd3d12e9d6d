#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace rumor::cuda {

struct Gpu {
  std::string name;
  int architecture = 0;  ///< 86 is sm_86, or compute capability 8.6.
  std::size_t memory_bytes = 0;
};

struct Driver {
  int cuda_version = 0;  ///< The latest CUDA that it supports: 12080 is 12.8. 0 if unknown.
  std::string release;   ///< As in "570.86.15". Empty if the kernel does not tell.
  std::string error;     ///< The name of the error with which it fails to list the GPUs, if any.
  std::vector<Gpu> gpus;
};

/// What NVIDIA's hardware and driver offer this process.
struct Machine {
  std::size_t cards = 0;  ///< NVIDIA GPUs on the PCI bus, which shows them without a driver.
  std::optional<Driver> driver;
  std::optional<std::string> visible_devices;  ///< CUDA_VISIBLE_DEVICES, if it is set.
};

/// Asks the driver itself, and not the CUDA runtime. So it also works in a build without CUDA, and
/// with a driver that is too old for the runtime. It takes no memory on any GPU.
Machine this_machine();

}  // namespace rumor::cuda
