#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

#include "core/backend/backend.h"

// Turns CUDA's errors into exceptions, and wraps its resources in objects.
namespace rumor::cuda {

/// Throws Error, or its subclass OutOfMemory, unless `status` is success. `action` completes "CUDA
/// could not ...".
void check(cudaError_t status, const char* action);

/// Makes a device the current one while it lives.
class OnDevice {
 public:
  explicit OnDevice(int device);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = 0;
};

std::string device_name(int device);

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

/// Uninitialized memory that kernels can address.
class Memory {
 public:
  /// On the current device.
  explicit Memory(std::size_t bytes = 0, const DeviceAllocator& allocator = {});
  /// In pinned host memory, which has the same address on the host and on every device.
  static Memory pinned(std::size_t bytes);

  template <typename T = std::byte>
  T* get() const {
    return static_cast<T*>(memory_.get());
  }
  std::size_t size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_;
};

Owned<cudaStream_t> make_stream();
/// With `cudaEventBlockingSync` among the flags, a thread that waits for the event sleeps.
Owned<cudaEvent_t> make_event(unsigned flags = 0);

}  // namespace rumor::cuda
