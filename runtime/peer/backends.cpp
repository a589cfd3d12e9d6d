#include "runtime/peer/backends.h"

#include <fmt/format.h>

#include "algorithms/interval/intervals.h"
#include "algorithms/node/binding_state.h"
#include "core/backend/cpu/backend.h"
#include "core/util/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

// A round touches 1/interval of the state. The host holds the state if that share is as small as
// it always is at a peer's own pace. In lockstep, `interval: auto` may choose an interval of 1.
bool keeps_state_on_host(const ValidatedOptions& options) {
  if (options.state_memory != "auto") return options.state_memory == "host";
  return options.fixed_interval == 0 ? options.pace == "own"
                                     : options.fixed_interval >= kLeastIntervalAtOwnPace;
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
