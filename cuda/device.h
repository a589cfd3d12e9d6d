#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

// Turns CUDA's errors into exceptions, and wraps its resources in objects.
namespace rumor::cuda {

/// Throws Error unless `status` is success. `action` completes "CUDA could not ...".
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

/// Uninitialized memory on the current device.
class Memory {
 public:
  explicit Memory(std::size_t bytes = 0);

  template <typename T = std::byte>
  T* get() const {
    return static_cast<T*>(memory_.get());
  }
  std::size_t size() const { return size_; }

 private:
  Owned<void*> memory_;
  std::size_t size_;
};

Owned<void*> make_pinned(std::size_t bytes);
Owned<cudaStream_t> make_stream();
Owned<cudaEvent_t> make_event();

}  // namespace rumor::cuda
