#include "cuda/device.h"

#include <rumor/error.h>

#include "core/util/text.h"

namespace rumor::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Clear the error, or the next check of an unrelated call would report it again.
  cudaGetLastError();
  const std::string text = cat("CUDA could not ", action, ": ", cudaGetErrorString(status), ".");
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(text);
  throw Error(text);
}

OnDevice::OnDevice(int device) {
  check(cudaGetDevice(&previous_), "find a GPU");
  check(cudaSetDevice(device), "use the tensors' GPU");
}

OnDevice::~OnDevice() { cudaSetDevice(previous_); }

std::string device_name(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "read the GPU's name");
  return cat("cuda:", device, " (", properties.name, ")");
}

Memory::Memory(std::size_t bytes, const DeviceAllocator& allocator) : size_(bytes) {
  if (bytes == 0) return;
  const std::string action = cat("allocate ", bytes, " bytes on the GPU");
  if (allocator) {
    int device = 0;
    check(cudaGetDevice(&device), "find a GPU");
    memory_ = allocator(bytes, device);
    if (!memory_) check(cudaErrorMemoryAllocation, action.c_str());
    return;
  }
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), action.c_str());
  memory_.reset(memory, cudaFree);
}

Memory Memory::pinned(std::size_t bytes) {
  Memory pinned;
  if (bytes == 0) return pinned;
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), cat("pin ", bytes, " bytes of host memory").c_str());
  pinned.memory_.reset(memory, cudaFreeHost);
  pinned.size_ = bytes;
  return pinned;
}

Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | flags), "make an event");
  return {event, cudaEventDestroy};
}

}  // namespace rumor::cuda
