#include "runtime/peer/engine.h"

#include <algorithm>
#include <chrono>

#include "core/backend/cpu/backend.h"
#include "core/util/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

std::unique_ptr<Backend> make_backend(const EngineContext& context, const Member& self,
                                      int device) {
  const auto& [topology, options, schedule, threads] = context;
  const bool rotates = gossips_in_rotation(topology.graph, options);
  std::size_t replicas = self.contact ? 1 : topology.graph.degree(self.id);
  if (rotates || options.reduces()) replicas = 0;
  if (device == kHost) return make_cpu_backend(schedule, replicas, threads);
  if (has_cuda_kernels(schedule) && !rotates && !options.compression.corrects_skew) {
    return make_cuda_backend(schedule, replicas, device);
  }
  return make_staged_backend(schedule.layout(), make_cpu_backend(schedule, replicas, threads),
                             device);
}

}  // namespace

std::size_t kernel_threads(const ValidatedOptions& options) {
  if (options.threads > 0) return options.threads;
  const auto cores = static_cast<std::int64_t>(available_cores());
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS"));
  return std::clamp<std::int64_t>(asked.value_or(cores), 1, cores);
}

Engine::Engine(const EngineContext& context, const Member& self,
               const std::vector<TensorView>& tensors, Transport& transport, const Log& log)
    : executor_(context.schedule, make_backend(context, self, device_of(tensors)), self.id,
                context.threads),
      node_(context.topology, self, context.options),
      connections_(node_, transport, log),
      log_(log) {
  executor_.backend().use_stream(context.options.stream);
  executor_.bind(tensors);
  stats_.kernel = executor_.backend().kernel();
  stats_.interval = context.schedule.interval();
  stats_.parameters = context.schedule.layout().parameters();
}

Stats Engine::stats() const {
  Stats stats = stats_;
  stats.rounds = node_.rounds().clock().round;
  stats.progress = node_.rounds().clock().progress;
  stats.interval = std::max<std::uint64_t>(stats.interval, node_.rounds().interval());
  stats.alignments = node_.alignments();
  stats.bytes_sent = connections_.bytes_sent();
  stats.bytes_received = connections_.bytes_received();
  for (const auto& [neighbour, gap] : gaps_)
    stats.disagreement += gap / static_cast<double>(gaps_.size());
  return stats;
}

void Engine::begin(Request call) {
  if (std::holds_alternative<StepRequest>(call)) ++stats_.steps;
  node_.begin(std::move(call));
  connections_.flush();
}

void Engine::halt() {
  node_.halt();
  connections_.flush();
}

void Engine::fail(std::exception_ptr failure, const std::string& reason) {
  node_.fail(std::move(failure), reason);
  connections_.flush();
}

void Engine::tick(double seconds) {
  node_.tick(seconds);
  connections_.flush();
}

Engine::Performed Engine::perform(const Task& task) {
  const auto start = std::chrono::steady_clock::now();
  TaskResult result = executor_.run(task);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {std::move(result), elapsed.count()};
}

void Engine::finish(Performed performed) {
  if (executor_.rollbacks() > stats_.rollbacks) {
    log_.warn(cat("tensor ", quote(executor_.last_non_finite()), " held NaN or Inf after step ",
                  stats_.steps, ". All weights are back at their last published values."));
  }
  if (!performed.result.gaps.empty()) {
    // In a rotation, a sample is of one neighbour.
    std::erase_if(gaps_,
                  [this](const auto& it) { return !connections_.open().contains(it.first); });
    for (const auto& [neighbour, gap] : performed.result.gaps) gaps_[neighbour] = gap;
  }
  node_.finish(std::move(performed.result));
  stats_.rollbacks = executor_.rollbacks();
  connections_.flush();
  stats_.seconds_computing += performed.seconds;
}

}  // namespace rumor
