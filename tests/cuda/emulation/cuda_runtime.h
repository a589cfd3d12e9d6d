#pragma once

// A stand-in for the part of the CUDA runtime that Rumor uses, so that the real kernels and host
// code run on the CPU. Each thread of a block is a fiber. Work on a stream is put off until
// something waits for it, so a missing wait gives a wrong result here every time, and not once in a
// while. It has no call that synchronizes the whole device. Any thread may call it.

#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <source_location>
#include <string>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

namespace emulation {

/// What the code under test has done, and what to do to it.
struct Probe {
  std::size_t allocations = 0;
  std::size_t launches = 0;
  std::size_t host_functions = 0;  ///< Those that have run.
  std::size_t bytes_to_device = 0;
  std::size_t bytes_to_host = 0;
  std::size_t vector_bytes = 0;  ///< Moved by kernels, in 8-byte and 16-byte accesses.
  std::set<int> devices_used;    ///< A real runtime would have made a context on each.
  /// The places, as "file:line", of the barriers and waits that were reached.
  std::set<std::string> sync_points;

  std::string removed;  ///< A barrier or wait that is to do nothing.
  bool fail_launches = false;
  bool fail_allocations = false;
  bool counts_accesses = false;
};

Probe& probe();
/// The most device memory that has been allocated at once, since the last call.
std::size_t take_peak_device_bytes();
/// While this is set, the device is in a long kernel: nothing runs, and whoever waits is blocked.
inline std::atomic<bool> is_stalled = false;
void count_access(const void* address, std::size_t bytes);

using Site = std::source_location;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidDevice,
  cudaErrorInvalidResourceHandle,
  cudaErrorLaunchFailure,
  cudaErrorMemoryAllocation,
  cudaErrorNotReady,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed };
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;

using cudaStream_t = struct Stream*;
using cudaEvent_t = struct Event*;
extern Stream* const cudaStreamPerThread;

struct cudaDeviceProp {
  const char* name;
};

struct dim3 {
  explicit dim3(unsigned size = 0) : x(size) {}
  unsigned x;
};

// The alignment lets UBSan catch what would fault on a GPU.
template <typename T>
struct alignas(4 * sizeof(T)) Vector4 {
  Vector4(T a, T b, T c, T d) : x(a), y(b), z(c), w(d) {}
  Vector4(const Vector4& it) : Vector4(it.x, it.y, it.z, it.w) { count_access(&it, sizeof it); }
  Vector4& operator=(const Vector4&) = default;
  T x, y, z, w;
};
using float4 = Vector4<float>;
using uint4 = Vector4<unsigned>;

struct alignas(8) uint2 {
  uint2(unsigned a, unsigned b) : x(a), y(b) {}
  uint2(const uint2& it) : uint2(it.x, it.y) { count_access(&it, sizeof it); }
  uint2& operator=(const uint2&) = default;
  unsigned x, y;
};

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }

// Inside a kernel.

inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 gridDim;

void __syncthreads(Site site = Site::current());
float __shfl_xor_sync(unsigned mask, float value, unsigned distance);

template <typename T>
void __stwb(T* to, const T& value) {
  count_access(to, sizeof value);
  *to = value;
}

// Fibers switch only at barriers and shuffles, so plain code is atomic.
inline void atomicMax(unsigned* to, unsigned value) { *to = *to < value ? value : *to; }
inline void atomicAdd(unsigned long long* to, unsigned long long value) { *to += value; }
// NOLINTEND(bugprone-reserved-identifier)

/// Runs `kernel` once for each of the `count` threads of each block.
void run_grid(unsigned blocks, unsigned count, const std::function<void()>& kernel);
/// Notes a barrier or wait, and returns whether it has been removed.
bool is_removed(const Site& site);

// On the host. There are two devices.

const char* cudaGetErrorString(cudaError_t error);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);

cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaMallocHost(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaFreeHost(void* memory);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags,
                                Site site = Site::current());
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event, Site site = Site::current());

/// The host side must be pinned, and the device side inside one allocation.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream);

cudaError_t enqueue_kernel(dim3 grid, dim3 block, cudaStream_t stream,
                           std::function<void()> kernel);

template <typename Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  return enqueue_kernel(grid, block, stream,
                        [kernel, copy = *static_cast<Argument*>(arguments[0])] { kernel(copy); });
}

}  // namespace emulation

using namespace emulation;
