#pragma once

#include <memory>

#include "core/backend/backend.h"
#include "core/backend/schedule.h"

// Everything here throws Error if CUDA reports one, or if this build or machine has no CUDA.
namespace rumor {

/// Whether `make_cuda_backend` can run this: the rule, and each codec that it sends in, has a
/// kernel.
bool has_cuda_kernels(const Schedule& schedule, const UpdateRule& rule);

/// Makes a back end whose weights, published weights and replicas are all on one device. Other
/// tensors may be in host memory. `schedule` must outlive it.
///
/// Kernels run on the caller's stream, and copies run on the back end's own stream. Each method
/// returns once its own work is done, and waits for nothing else on the device. Device memory is
/// allocated only by `bind`, by `keep_replicas`, and by the first pass with a new interval.
std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, const UpdateRule& rule,
                                           std::size_t replicas, int device);

/// Makes a back end for weights on that device, which lets `host` do the work on copies of them.
/// All weights cross to the host and back in each round. `layout` must outlive it.
std::unique_ptr<Backend> make_staged_backend(const Layout& layout, std::unique_ptr<Backend> host,
                                             int device);

}  // namespace rumor
