#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/backend/backend.h"
#include "core/backend/schedule.h"

// Everything here throws Error if CUDA reports one, or if this build or machine has no CUDA.
namespace rumor {

struct CudaSetup {
  int device = 0;
  void* stream = nullptr;  ///< The caller's stream, until `use_stream` names another.
  /// Whether the published weights, the replicas, the masters and the diffs are in pinned host
  /// memory. The kernels then read and write them across the bus.
  bool keeps_state_on_host = false;
  DeviceAllocator allocator{};  ///< Without one, device memory comes from `cudaMalloc`.
};

/// A thread that Rumor has started must call this before it makes or uses a back end.
void prepare_cuda_thread(int device);

/// Says what has no kernel, if `make_cuda_backend` cannot run this rule with these codecs.
std::optional<std::string> find_missing_kernel(const Schedule& schedule, const UpdateRule& rule);

/// Makes a back end for weights on one device. Other tensors may be in host memory. `schedule` must
/// outlive it.
///
/// Kernels run on the caller's stream, and copies run on the back end's own streams. A pass is only
/// queued. Any other method returns once its own work is done. Only `bind` and `keep_replicas`
/// allocate memory.
std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, const UpdateRule& rule,
                                           std::size_t replicas, const CudaSetup& setup);

/// Makes a back end for weights on that device, which lets `host` do the work on copies of them.
/// All weights cross to the host and back in each round. `layout` must outlive it.
std::unique_ptr<Backend> make_staged_backend(const Layout& layout, std::unique_ptr<Backend> host,
                                             const CudaSetup& setup);

}  // namespace rumor
