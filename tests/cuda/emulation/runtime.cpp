// Memory, streams and events.

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "tests/cuda/emulation/cuda_runtime.h"

namespace emulation {

struct Queue {
  int device = 0;
  std::deque<std::function<void()>> pending{};
  std::size_t done = 0;
  std::map<std::size_t, std::function<void()>> waits{};  // By their position in the queue.

  std::size_t end() const { return done + pending.size(); }
  void run_to(std::size_t position) {
    // What this stream will wait for runs first, so it finds this stream as far behind as it may
    // be.
    while (!waits.empty() && waits.begin()->first < position)
      waits.extract(waits.begin()).mapped()();
    while (done < position) {
      const auto work = std::move(pending.front());
      pending.pop_front();
      ++done;
      work();
    }
  }
};

struct Stream {
  std::shared_ptr<Queue> queue;
};

struct Event {
  std::shared_ptr<Queue> queue{};
  std::size_t position = 0;

  void await() const {
    if (queue) queue->run_to(position);
  }
};

namespace {

// Larger allocations are only address space, for tests of 64-bit offsets.
constexpr std::size_t kSparseBytes = std::size_t{1} << 30;
constexpr std::align_val_t kAlignment{256};

using Allocations = std::map<const std::byte*, std::size_t>;

thread_local int current_device = 0;
std::recursive_mutex mutex;

struct Runtime {
  std::size_t device_bytes = 0;
  std::size_t peak_device_bytes = 0;
  Stream per_thread_stream{std::make_shared<Queue>()};
  std::array<Stream, 2> default_streams = {
      {{std::make_shared<Queue>(Queue{0})}, {std::make_shared<Queue>(Queue{1})}}};
  std::set<Stream*> streams;
  Allocations on_device;
  Allocations pinned;
} runtime;

bool holds(const Allocations& allocations, const void* memory, std::size_t bytes) {
  const auto* start = static_cast<const std::byte*>(memory);
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return false;
  --found;
  return start + bytes <= found->first + found->second;
}

cudaError_t allocate(Allocations& allocations, void** memory, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  if (probe().fail_allocations) return cudaErrorMemoryAllocation;
  ++probe().allocations;
  if (bytes >= kSparseBytes) {
    *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*memory == MAP_FAILED) return cudaErrorInvalidValue;
  } else {
    *memory = std::memset(::operator new(bytes, kAlignment), 0xcd, bytes);
  }
  allocations[static_cast<std::byte*>(*memory)] = bytes;
  if (&allocations == &runtime.on_device) runtime.device_bytes += bytes;
  runtime.peak_device_bytes = std::max(runtime.peak_device_bytes, runtime.device_bytes);
  return cudaSuccess;
}

// As on a GPU, freeing memory waits for all work.
cudaError_t release(Allocations& allocations, void* memory) {
  const std::scoped_lock lock(mutex);
  for (Stream& stream : runtime.default_streams) cudaStreamSynchronize(&stream);
  for (Stream* stream : runtime.streams) cudaStreamSynchronize(stream);
  const auto found = allocations.extract(static_cast<std::byte*>(memory));
  if (!found) return cudaErrorInvalidValue;
  if (&allocations == &runtime.on_device) runtime.device_bytes -= found.mapped();
  if (found.mapped() >= kSparseBytes) {
    munmap(memory, found.mapped());
  } else {
    ::operator delete(memory, kAlignment);
  }
  return cudaSuccess;
}

const std::shared_ptr<Queue>& queue_of(cudaStream_t stream) {
  return (stream != nullptr ? *stream : runtime.default_streams[current_device]).queue;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(mutex);
  if (queue_of(stream)->device != current_device) return cudaErrorInvalidResourceHandle;
  queue_of(stream)->pending.push_back(std::move(work));
  return cudaSuccess;
}

}  // namespace

Stream* const cudaStreamPerThread = &runtime.per_thread_stream;

std::size_t take_peak_device_bytes() {
  const std::scoped_lock lock(mutex);
  return std::exchange(runtime.peak_device_bytes, runtime.device_bytes);
}

Probe& probe() {
  static Probe instance;
  return instance;
}

void count_access(const void* address, std::size_t bytes) {
  if (probe().counts_accesses && holds(runtime.on_device, address, bytes))
    probe().vector_bytes += bytes;
}

bool is_removed(const Site& site) {
  static std::map<std::pair<const char*, unsigned>, std::string> names;
  std::string& name = names[{site.file_name(), site.line()}];
  if (name.empty()) {
    name = std::filesystem::path(site.file_name()).filename().string() + ":" +
           std::to_string(site.line());
  }
  probe().sync_points.insert(name);
  return name == probe().removed;
}

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array kTexts = {"no error",
                                 "invalid argument",
                                 "invalid device ordinal",
                                 "invalid resource handle",
                                 "unspecified launch failure",
                                 "out of memory",
                                 "device not ready"};
  return kTexts[error];
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device > 1) return cudaErrorInvalidDevice;
  const std::scoped_lock lock(mutex);
  probe().devices_used.insert(device);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  properties->name = "emulated";
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return allocate(runtime.on_device, memory, bytes);
}
cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  return allocate(runtime.pinned, memory, bytes);
}
cudaError_t cudaFree(void* memory) { return release(runtime.on_device, memory); }
cudaError_t cudaFreeHost(void* memory) { return release(runtime.pinned, memory); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  *stream = new Stream{std::make_shared<Queue>(Queue{current_device})};
  runtime.streams.insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  const std::scoped_lock lock(mutex);
  runtime.streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  is_stalled.wait(true);
  const std::scoped_lock lock(mutex);
  queue_of(stream)->run_to(queue_of(stream)->end());
  return cudaSuccess;
}

// Work runs only when something waits for it, so a device that is not stalled counts as done.
cudaError_t cudaStreamQuery(cudaStream_t /*stream*/) {
  return is_stalled ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return enqueue(stream, [=] {
    ++probe().host_functions;
    function(argument);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/,
                                Site site) {
  const std::scoped_lock lock(mutex);
  if (is_removed(site)) return cudaSuccess;
  queue_of(stream)->waits[queue_of(stream)->end()] = [mark = *event] { mark.await(); };
  return enqueue(stream, [] {});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new Event;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  *event = {queue_of(stream), queue_of(stream)->end()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event, Site site) {
  is_stalled.wait(true);
  const std::scoped_lock lock(mutex);
  if (!is_removed(site)) event->await();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  if (bytes == 0) return cudaSuccess;
  if (!holds(kind == cudaMemcpyDeviceToHost ? runtime.pinned : runtime.on_device, to, bytes) ||
      !holds(kind == cudaMemcpyHostToDevice ? runtime.pinned : runtime.on_device, from, bytes)) {
    return cudaErrorInvalidValue;
  }
  if (kind == cudaMemcpyHostToDevice) probe().bytes_to_device += bytes;
  if (kind == cudaMemcpyDeviceToHost) probe().bytes_to_host += bytes;
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  if (!holds(runtime.on_device, to, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t enqueue_kernel(dim3 grid, dim3 block, cudaStream_t stream,
                           std::function<void()> kernel) {
  const std::scoped_lock lock(mutex);
  if (probe().fail_launches) return cudaErrorLaunchFailure;
  if (grid.x == 0) return cudaErrorInvalidValue;
  ++probe().launches;
  return enqueue(stream, [=, kernel = std::move(kernel)] { run_grid(grid.x, block.x, kernel); });
}

}  // namespace emulation
