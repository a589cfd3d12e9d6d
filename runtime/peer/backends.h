#pragma once

#include <memory>

#include "algorithms/validated_options.h"
#include "core/backend/backend.h"
#include "core/util/thread_pool.h"
#include "runtime/util/log.h"

namespace rumor {

/// What a back end is made for. The references must outlive the back end.
struct BackendNeeds {
  const ValidatedOptions& options;
  const Schedule& schedule;
  const UpdateRule& rule;
  ThreadPool& threads;
  std::size_t replicas = 0;
};

/// Makes the best back end for tensors of this process on that device, or on kHost. It warns if
/// each round must take the whole model through the host.
std::unique_ptr<Backend> make_backend(const BackendNeeds& needs, int device, const Log& log);

}  // namespace rumor
