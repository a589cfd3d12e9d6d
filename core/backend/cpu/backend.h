#pragma once

#include <memory>

#include "core/backend/backend.h"
#include "core/backend/schedule.h"
#include "core/util/thread_pool.h"

namespace rumor {

/// Makes a back end for tensors in host memory. `schedule` and `threads` must outlive it. Before
/// the first pass, call `bind`, and set the published weights.
std::unique_ptr<Backend> make_cpu_backend(const Schedule& schedule, const UpdateRule& rule,
                                          std::size_t replicas, ThreadPool& threads);

}  // namespace rumor
