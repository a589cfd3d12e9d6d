#pragma once

#include <memory>

#include "core/backend/backend.h"
#include "core/backend/schedule.h"

// Everything here throws Error if CUDA reports one, or if this build or machine has no CUDA.
namespace rumor {

/// Whether `make_cuda_backend` takes this schedule: each codec that it gossips in has a kernel.
bool has_cuda_kernels(const Schedule& schedule, const UpdateRule& rule);

/// A back end whose weights, published weights and replicas are all on one device. Other tensors
/// may also be in host memory. `schedule` must outlive it.
///
/// Kernels run on the caller's stream, and copies on a stream of its own. Each method returns once
/// its own work is done, and waits for nothing else on the device. Only `bind` and `keep_replicas`
/// may allocate there, and a pass with an interval that is new.
std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, const UpdateRule& rule,
                                           std::size_t replicas, int device);

/// A back end for weights on that device, which `host` works on copies of. All of them cross to the
/// host and back in each round. `layout` must outlive it.
std::unique_ptr<Backend> make_staged_backend(const Layout& layout, std::unique_ptr<Backend> host,
                                             int device);

}  // namespace rumor
