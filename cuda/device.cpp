#include "cuda/device.h"

#include <rumor/error.h>

#include "core/util/text.h"

namespace rumor::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Clear the error, or the next check of an unrelated call would report it again.
  cudaGetLastError();
  throw Error(cat("CUDA could not ", action, ": ", cudaGetErrorString(status), "."));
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

Memory::Memory(std::size_t bytes) : memory_(nullptr, cudaFree), size_(bytes) {
  void* memory = nullptr;
  if (bytes > 0) check(cudaMalloc(&memory, bytes), cat("allocate ", bytes, " bytes").c_str());
  memory_.reset(memory);
}

Owned<void*> make_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "allocate pinned memory");
  return {memory, cudaFreeHost};
}

Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return {event, cudaEventDestroy};
}

}  // namespace rumor::cuda
