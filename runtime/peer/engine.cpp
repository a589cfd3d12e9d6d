#include "runtime/peer/engine.h"

#include <algorithm>
#include <chrono>

#include "core/backend/cpu/backend.h"
#include "core/util/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

std::unique_ptr<Backend> make_backend(const Groundwork& groundwork, const Member& self,
                                      int device) {
  const auto& [topology, rules, schedule, threads] = groundwork;
  const bool rotates = gossips_in_rotation(topology.graph, rules);
  std::size_t replicas = self.contact ? 1 : topology.graph.degree(self.id);
  if (rotates || rules.reduces()) replicas = 0;
  if (device == kHost) return make_cpu_backend(schedule, replicas, threads);
  if (has_cuda_kernels(schedule) && !rotates && !rules.compression.corrects_skew) {
    return make_cuda_backend(schedule, replicas, device);
  }
  return make_staged_backend(schedule.layout(), make_cpu_backend(schedule, replicas, threads),
                             device);
}

}  // namespace

std::size_t kernel_threads(const Rules& rules) {
  if (rules.threads > 0) return rules.threads;
  const auto cores = static_cast<std::int64_t>(available_cores());
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS"));
  return std::clamp<std::int64_t>(asked.value_or(cores), 1, cores);
}

Engine::Engine(const Groundwork& groundwork, const Member& self,
               const std::vector<TensorView>& tensors, Carrier& carrier, const Log& log)
    : worker_(groundwork.schedule, make_backend(groundwork, self, device_of(tensors)), self.id,
              groundwork.threads),
      node_(groundwork.topology, self, groundwork.rules),
      switchboard_(node_, carrier, log),
      log_(log) {
  worker_.backend().use_stream(groundwork.rules.stream);
  worker_.bind(tensors);
  stats_.kernel = worker_.backend().kernel();
  stats_.interval = groundwork.schedule.interval();
  stats_.parameters = groundwork.schedule.layout().parameters();
}

Stats Engine::stats() const {
  Stats stats = stats_;
  stats.rounds = node_.rounds().clock().round;
  stats.progress = node_.rounds().clock().progress;
  stats.interval = std::max<std::uint64_t>(stats.interval, node_.rounds().interval());
  stats.alignments = node_.alignments();
  stats.bytes_sent = switchboard_.bytes_sent();
  stats.bytes_received = switchboard_.bytes_received();
  for (const auto& [neighbour, gap] : gaps_)
    stats.disagreement += gap / static_cast<double>(gaps_.size());
  return stats;
}

void Engine::begin(Call call) {
  if (std::holds_alternative<StepCall>(call)) ++stats_.steps;
  node_.begin(std::move(call));
  switchboard_.flush();
}

void Engine::halt() {
  node_.halt();
  switchboard_.flush();
}

void Engine::fail(std::exception_ptr failure, const std::string& reason) {
  node_.fail(std::move(failure), reason);
  switchboard_.flush();
}

void Engine::tick(double seconds) {
  node_.tick(seconds);
  switchboard_.flush();
}

Engine::Performed Engine::perform(const Task& task) {
  const auto start = std::chrono::steady_clock::now();
  TaskResult result = worker_.run(task);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {std::move(result), elapsed.count()};
}

void Engine::finish(Performed performed) {
  if (worker_.rollbacks() > stats_.rollbacks) {
    log_.warn(cat("tensor ", quote(worker_.last_non_finite()), " held NaN or Inf after step ",
                  stats_.steps, ". All weights are back at their last published values."));
  }
  if (!performed.result.gaps.empty()) {
    // In a rotation, a sample is of one neighbour.
    std::erase_if(gaps_,
                  [this](const auto& it) { return !switchboard_.lines().contains(it.first); });
    for (const auto& [neighbour, gap] : performed.result.gaps) gaps_[neighbour] = gap;
  }
  node_.finish(std::move(performed.result));
  stats_.rollbacks = worker_.rollbacks();
  switchboard_.flush();
  stats_.seconds_computing += performed.seconds;
}

}  // namespace rumor
