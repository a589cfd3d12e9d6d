#include "runtime/peer/backends.h"

#include <fmt/format.h>

#include "algorithms/node/binding_state.h"
#include "core/backend/cpu/backend.h"
#include "core/util/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

constexpr std::size_t kLeastIntervalForHostState = 8;

// At a peer's own pace, `interval: auto` never goes below that interval. In lockstep it may.
bool keeps_state_on_host(const ValidatedOptions& options) {
  if (options.state_memory != "auto") return options.state_memory == "host";
  return options.fixed_interval == 0 ? options.pace == "own"
                                     : options.fixed_interval >= kLeastIntervalForHostState;
}

double megabytes_of_weights(const Layout& layout) {
  std::size_t bytes = 0;
  for (const std::size_t tensor : layout.weights()) bytes += layout[tensor].bytes();
  return static_cast<double>(bytes) / 1e6;
}

void warn_of_host_copies(const std::string& cause, const Layout& layout, const Log& log) {
  log.warn(fmt::format(
      "{}. So each step copies at least {:.1f} MB from the GPU to the host and back, while the GPU "
      "waits. The default options, and preset=\"wan\", run on the GPU.",
      cause, megabytes_of_weights(layout)));
}

}  // namespace

std::unique_ptr<Backend> make_backend(const BackendNeeds& needs, int device, const Log& log) {
  const auto& [options, schedule, rule, threads, replicas] = needs;
  if (device == kHost) return make_cpu_backend(schedule, rule, replicas, threads);
  const CudaSetup setup = {device, options.stream, keeps_state_on_host(options),
                           options.binding ? options.binding->allocator : nullptr};
  std::optional<std::string> cause = find_missing_kernel(schedule, rule);
  std::unique_ptr<Backend> backend =
      cause ? make_staged_backend(schedule.layout(),
                                  make_cpu_backend(schedule, rule, replicas, threads), setup)
            : make_cuda_backend(schedule, rule, replicas, setup);
  if (options.registry_entry.reduces_gradients)
    cause = cat("the algorithm ", options.algorithm, " works in host memory");
  if (cause) warn_of_host_copies(*cause, schedule.layout(), log);
  return backend;
}

}  // namespace rumor
